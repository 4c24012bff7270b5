import onnx
import pytest
from click.testing import CliRunner

from ferrule.cli import main
from ferrule.tools import limits
from support.exports import needs
from support.networks import conv_net
from support.onnx_models import Graph, parse

webdriver = pytest.importorskip("selenium.webdriver")
Keys = webdriver.Keys
pytestmark = [pytest.mark.slow, needs("chromium", "chromedriver")]

HOSTILE = '</script><!--<img src=x onerror="document.title=1"> */ {{ 1 }} &a=b#%n+ $(x) \\ \n'
DASH = "\N{EN DASH}"

LOOP = """
net (float[64, 64] x, float[64, 64] w, bool flag) => (y) {
    trips = Constant<value = int64 {7}>()
    start = Relu(x)
    [repeat] last = Loop(trips, , start) <
    body = step (int64 i, bool go, float[64, 64] h) => (on, z) {
        on = Identity(go)
        [first] a = MatMul(h, w)
        [squash] b = Tanh(a)
        [second] z = MatMul(b, w)
    }>
    y = If(flag) <
        then_branch = yes () => (p) { p = Softmax(last) },
        else_branch = no () => (q) { q = Softmax<axis = 0>(last) }
    >
}
"""
MIXED = """
net (float[8, 32] x) => (y) {
    [taken] a = Tanh(x)
    [refused] b = Softmax(a)
    [split] c = local.Both(b)
    [unused] d = Neg(c)
    y = Exp(c)
}
<domain: "local", opset_import: ["": 18]>
Both (x) => (y) {
    t = Neg(x)
    y = Sin(t)
}
"""
PLUGIN = """
from ferrule.ir import elementwise as ew
from support.backends import Loops

backend = Loops(ew.tanh, ew.negate)
"""


class Page:
    """The explorer, as a user sees it."""

    def __init__(self, browser, path):
        self.browser, self.path = browser, path

    def open(self, address="", width=1366):
        size = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.browser.get("about:blank")
        self.browser.get(f"{self.path.as_uri()}#{address}")
        return self

    def run(self, script, *args):
        return self.browser.execute_script(script, *args)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run(script, selector)

    def text(self, selector):
        return self.texts(selector)[0]

    def click(self, selector, text=""):
        position = next(n for n, own in enumerate(self.texts(selector)) if text in own)
        self.all(selector)[position].click()

    def rows(self, selector):
        """The rows of the first table there, each by the titles of the columns."""
        script = """return [...document.querySelector(arguments[0] + " table").rows].map(
            (row) => [...row.cells].map((cell) => cell.textContent))"""
        titles, *rows = self.run(script, selector)
        return [dict(zip(titles, row, strict=True)) for row in rows]

    def press(self, *keys):
        webdriver.ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def tab_to(self, selector, *, back=False):
        for _ in range(40):
            keys = webdriver.ActionChains(self.browser, duration=0)
            if back:
                keys.key_down(Keys.SHIFT)
            keys.send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
            if self.run("return document.activeElement.matches(arguments[0])", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    @property
    def title(self):
        return self.text("#detail h2")

    @property
    def figures(self):
        return dict(zip(self.texts("#detail dt"), self.texts("#detail dd"), strict=True))


def amount(text):
    number, unit = text.split()
    scales = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1, "B": 1, "KB": 1e3, "MB": 1e6}
    return float(number) * scales[unit]


def total(rows, column):
    """Of figures that were each rounded to three digits."""
    return pytest.approx(sum(amount(row[column]) for row in rows if row[column] != DASH), rel=0.011)


@pytest.fixture(scope="module")
def explore(browser, tmp_path_factory):
    def write_page(model, *options):
        folder = tmp_path_factory.mktemp("explorer")
        onnx.save(model, folder / "net.onnx")
        command = ["profile", str(folder / "net.onnx"), "--html", str(folder / "page.html")]
        with pytest.MonkeyPatch.context() as patch:
            # A machine so slow that every kernel passes its limits.
            patch.setattr(limits, "measure_limits", lambda _: limits.Limits(1e3, 1e3))
            result = CliRunner().invoke(main, [*command, *options], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return Page(browser, folder / "page.html")

    return write_page


@pytest.fixture(autouse=True)
def nothing_fails_or_is_fetched(browser):
    yield
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


@pytest.fixture(scope="module")
def layers(explore):
    return explore(conv_net())


@pytest.fixture(scope="module")
def loops(explore):
    return explore(parse(LOOP))


@pytest.fixture(scope="module")
def offloaded(explore, tmp_path_factory):
    plugin = tmp_path_factory.mktemp("plugin") / "explored_backend.py"
    plugin.write_text(PLUGIN)
    return explore(parse(MIXED), "--plugin", str(plugin), "--backend", "loops")


def test_the_operators_times_add_up_to_the_run(layers):
    rows = layers.open().rows("#operators")
    assert amount(layers.text("#summary").partition(" on ")[0]) == total(rows, "Time")
    (conv,) = (row for row in rows if row["Operator"] == "Conv")
    assert {"BatchNormalization", "Relu"} <= set(conv["Fused with"].split(", "))
    layers.click("#operators tbody tr", "BatchNormalization")
    assert layers.title == "Conv"
    assert amount(conv["Time"]) == total(layers.rows("#detail"), "Time")


def test_a_node_shows_its_passes_and_the_nodes_that_share_its_kernel(layers):
    layers.open().click(".node", "BatchNormaliza")
    assert layers.title == "BatchNormalization batchnormalization1"
    assert {"import", "fold_scales", "fuse", "vectorize"} <= set(layers.texts(".pass"))
    assert {"Conv conv0", "Relu relu2"} <= set(layers.texts("#detail .chips a"))
    layers.click("#detail summary", "vectorize")
    assert "conv3x3" in layers.all("#detail details[open]")[-1].text


def test_each_row_opens_its_own_c_with_the_nodes_of_its_own_layer(layers):
    rows, seen = layers.open("view=kernels").rows("#kernels"), {}
    for position, row in enumerate(rows):
        layers.all("#kernels tbody tr")[position].click()
        kernel, _, call = layers.title.partition(" ")
        assert row["Kernel"].startswith(kernel)
        assert call == f"call {row['#']} of {len(rows)}"
        assert f" {kernel}(" in layers.text("#detail pre")
        seen.setdefault(kernel, []).append(layers.texts("#computes a"))
    repeated = [sorted(own[0] for own in calls) for calls in seen.values() if len(calls) > 1]
    assert ["Conv conv4", "Conv conv8"] in repeated
    name = layers.text("#computes a")
    layers.click("#computes a")
    assert layers.title == name


@pytest.mark.parametrize("width", [900, 1366])
def test_c_is_at_the_top_and_nothing_scrolls_sideways(layers, width):
    layers.open("view=kernels&node=conv4", width)
    layers.run("document.getElementById('detail').scrollTo(0, 1e4)")
    layers.click("#kernels tbody tr", "conv8")
    assert (
        layers.run("return document.querySelector('#detail pre').getBoundingClientRect().top") < 620
    )
    heights = "return [...document.querySelectorAll('.line')].map((e) => e.offsetHeight)"
    assert max(layers.run(heights)) < 25, "a line of C wraps"
    wide = """return [...document.querySelectorAll("html, #detail, pre, #views > *, .padded")]
        .filter((e) => e.scrollWidth > e.clientWidth).length"""
    for view in ("Memory", "Graph", "Kernels", "Overview"):
        layers.click("nav a", view)
        assert layers.run(wide) == 0, view


def test_the_table_sorts_both_ways(layers):
    layers.open("view=kernels")
    for sign in (1, -1):
        layers.click("#kernels th button", "#")
        numbers = [int(row["#"]) for row in layers.rows("#kernels")]
        assert numbers == list(range(1, len(numbers) + 1))[::sign]


def test_colours_and_figures_over_the_limit_are_explained(layers):
    assert "time, up to" in layers.open().text("#graph .legend")
    assert "scratch" in layers.open("view=memory&call=2").text("#memory .legend")
    assert layers.figures["of limit"].endswith("%*")
    assert "passes 100% (*) when data stays in cache" in layers.text("#detail")


def test_back_reload_and_links_keep_the_selection(layers, browser):
    layers.open().click(".node", "Softmax")
    layers.click("nav a", "Memory")
    layers.click("#detail tbody tr")
    call, shared = layers.title, browser.current_url
    browser.refresh()
    assert (layers.title, layers.text("nav [aria-current=true]")) == (call, "Memory")
    browser.back()
    assert layers.title == "Softmax softmax15"
    browser.back()
    assert layers.all(".node.chosen")[0].is_displayed()
    browser.back()
    assert layers.title.startswith("Where the time")
    assert layers.open(shared.partition("#")[2]).title == call
    assert "no node “gone”" in layers.open("view=gone&node=gone").text("[role=alert]")


def test_search_prefers_an_exact_name_and_counts_its_matches(explore):
    model = conv_net()
    model.graph.node[0].name, model.graph.node[2].name = "the stem", "the stem's relu"
    model.graph.node[8].name, model.graph.node[4].name = "stem", "Stem"
    page = explore(model).open()
    page.press("/", "  stem ")
    assert page.text("#count") == "1 of 4"
    for expected in ("stem", "Stem", "the stem"):
        page.press(Keys.ENTER)
        assert page.title == f"Conv {expected}"
    assert page.text("#count") == "3 of 4"
    page.press(Keys.ESCAPE, "/", "conv3x3", Keys.ARROW_DOWN, Keys.ENTER)
    assert page.text("#count").startswith("2 of")
    assert "void conv3x3" in page.text("#detail pre")
    page.press("?")
    assert page.text("#count") == "no match"


def test_the_keyboard_reaches_everything_at_900_pixels(layers, browser):
    layers.open("node=conv0", 900).tab_to(".node")
    steps = layers.run("return history.length")
    layers.press(Keys.ARROW_DOWN, Keys.ARROW_DOWN, Keys.ARROW_DOWN, Keys.ARROW_UP)
    assert (layers.title, layers.run("return history.length")) == ("Relu relu2", steps)
    layers.tab_to("#detail tbody tr")
    layers.press(Keys.ENTER)
    layers.tab_to("#computes a")
    layers.press(Keys.ENTER)
    assert layers.title == "Conv conv0"
    layers.press(Keys.ESCAPE)
    assert layers.title.startswith("Where the time")
    layers.tab_to("nav [href*=kernels]", back=True)
    layers.press(Keys.ENTER)
    layers.tab_to("#kernels th button")
    layers.press(Keys.ENTER)
    layers.tab_to("#kernels tbody tr")
    layers.press(Keys.HOME, Keys.ARROW_DOWN)
    assert browser.current_url.endswith("#view=kernels&call=2")
    layers.tab_to("nav [href*=memory]", back=True)
    layers.press(Keys.ENTER)
    layers.tab_to("#peak tbody tr")
    layers.press(Keys.ENTER)
    assert layers.all(".tensor.written")


def test_a_loop_adds_up_its_kernels_and_their_trips(loops):
    rows = loops.open("node=repeat").rows("#detail")
    assert len([row for row in rows if "matmul" in row["Kernel"] and "7" in row["Kernel"]]) == 2
    assert (loops.figures["trips"], amount(loops.figures["time"])) == ("7", total(rows, "Time"))
    loops.click("#detail tbody tr", "Tanh squash")
    assert (loops.figures["kernel calls"], loops.figures["trips"]) == ("1", "7")
    assert loops.text("#detail .chips") == "Inside Loop repeat"
    loops.click("#detail tbody tr")
    each = loops.figures["trips"].removeprefix("7 \N{MULTIPLICATION SIGN} ")
    assert amount(loops.figures["time"]) == pytest.approx(7 * amount(each), rel=0.011)
    assert loops.texts("#computes a") == ["MatMul first", "Tanh squash"]


def test_nameless_nodes_of_two_branches_are_told_apart(loops):
    (taken,) = loops.open("node=If%233/then_branch/%230").rows("#detail")
    assert amount(taken["Time"]) > 0
    rows = loops.open("node=If%233/else_branch/%230").rows("#detail")
    assert {("not run" in row["Kernel"], row["Time"]) for row in rows} == {(True, DASH)}


def test_the_peak_lists_the_tensors_inside_a_loop(loops):
    rows = loops.open("view=memory").rows("#peak")
    assert {"MatMul first", "MatMul second"} <= set(loops.texts("#peak small"))
    stated = loops.text("#memory h3 + p").removeprefix("Memory peaks at ").partition(" in ")[0]
    assert amount(stated) == total(rows, "Size")
    assert amount(stated) >= 3 * 64 * 64 * 4
    loops.click("#memory h3 + p a")
    assert "MatMul second" in loops.texts("#computes a")
    assert f"{stated} of the arena is alive" in loops.texts("#detail summary")


def test_each_node_says_where_it_runs_and_why(offloaded):
    expected = {
        "taken": "offloaded loops accepted it.",
        "refused": "kept loops declined softmax: softmax is not supported.",
        "split": "partly offloaded loops declined sin: sin is not supported. "
        "loops accepted the rest.",
        "unused": "kept It was gone before any backend was asked.",
    }
    for name, placement in expected.items():
        assert offloaded.open(f"node={name}").text("#placement") == placement
    assert "No kernel computes it" in offloaded.text("#detail")
    assert offloaded.texts(".node.offloaded text") == ["Tanh"]
    assert offloaded.texts(".node.partly text") == ["Both"]
    offloaded.click("nav a", "Backends")
    assert offloaded.texts("#backends dd") == ["1", "1", "3"]


def test_a_region_has_no_flops_and_shows_the_backends_c(offloaded):
    (row,) = (row for row in offloaded.open().rows("#operators") if "loops" in row["Operator"])
    assert (row["Calls"], row["GFLOP/s"]) == ("2", DASH)
    offloaded.open("view=backends").click("#backends .chips a")
    assert (offloaded.figures["GFLOP/s"], offloaded.figures["of limit"]) == (DASH, DASH)
    assert "A dash is a figure that is not known" in offloaded.text("#detail")
    assert "tanhf(a[i])" in offloaded.texts("#detail pre")[1]


def test_names_stay_text(explore, browser):
    page = explore(conv_net(prefix=HOSTILE)).open()
    page.click(".node")
    browser.refresh()
    assert page.title == f"Conv {HOSTILE}conv0"
    page.click("#detail tbody tr")
    assert page.text("#computes a").startswith(f"Conv {HOSTILE}")
    for view in ("Kernels", "Memory"):
        page.click("nav a", view)
    page.press("/", "<img")
    assert HOSTILE in page.text("#matches")
    assert (page.all("img"), browser.title) == ([], "net in Ferrule")


@pytest.fixture(scope="module")
def softmax(explore):
    model = parse("net (float[4, 64] x) => (y) { a = Neg(x)  b = Softmax(a)  y = Relu(b) }")
    return explore(model, "--target", "native,portable")


def test_work_that_is_fused_around_a_softmax_does_not_pass_for_it(softmax):
    (row,) = softmax.open().rows("#operators")
    assert (row["Operator"], row["Fused with"], row["GFLOP/s"]) == ("Softmax", "Neg, Relu", DASH)


def test_a_library_for_several_targets_shows_the_one_that_ran(softmax):
    assert softmax.open("node=%231").text("#summary").endswith("native")
    assert softmax.texts(".pass").count("fuse") == 1


@pytest.mark.exhaustive
def test_three_thousand_nodes(explore):
    g = Graph()
    y = g.input([[1.0] * 8])
    for _ in range(750):
        y = g.node("Add", g.node("Softmax", g.node("Neg", y)), g.node("Relu", y))
    g.output(y)
    page = explore(g.model()).open()
    assert len(page.texts(".node")) == 3000
    page.press("/", "add #2999", Keys.ENTER)
    assert page.title == "Add #2999"
    page.click("nav a", "Kernels")
    assert len(page.rows("#kernels")) == 200
    assert page.run("return document.querySelectorAll('*').length") < 7 * 3000
    page.click("#detail tbody tr")
    assert len(page.all("#kernels tr.chosen")) == 1
