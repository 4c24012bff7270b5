import onnx
import pytest
from click.testing import CliRunner

from ferrule.cli import main
from support.exports import needs
from support.networks import conv_net
from support.onnx_models import Graph

pytestmark = [pytest.mark.slow, needs("chromium", "chromedriver")]

HOSTILE = '</script><img src=x onerror="document.title=1"> */ [bold] %n $(x) \\ \n'


@pytest.fixture
def explore(browser, tmp_path):
    """Opens a model's page, and gives a function that finds its elements."""

    def open_page(model, *options):
        onnx.save(model, tmp_path / "net.onnx")
        command = ["profile", str(tmp_path / "net.onnx"), "--html", str(tmp_path / "page.html")]
        assert CliRunner().invoke(main, [*command, *options], catch_exceptions=False).exit_code == 0
        browser.get((tmp_path / "page.html").as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield open_page
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def text_of(element):
    return element.get_attribute("textContent")


def test_clicking_a_node_shows_its_passes_its_c_and_its_time(explore):
    model = conv_net()
    find = explore(model)
    assert len(find(".node")) == len(model.graph.node)
    find(".node")[1].click()
    detail = text_of(*find("#detail"))
    assert "BatchNormalization batchnormalization1" in detail
    assert "% of the machine's limit" in detail
    assert "void conv3x3_add_relu(" in detail
    assert {"import", "fold_scales", "fuse", "vectorize"} <= set(map(text_of, find("summary")))
    assert len(find(".node.related")) >= 3
    assert find(".tenant.related")


def test_the_table_sorts_both_ways_and_leads_to_the_graph(explore):
    find = explore(conv_net())
    order = find("th")[0]
    for sign in (1, -1):
        order.click()
        numbers = [int(text_of(cell)) for cell in find("td:first-child")]
        assert numbers == list(range(1, len(numbers) + 1))[::sign]
    find("tbody tr")[0].click()
    assert text_of(*find(".node.chosen text")) == "Softmax"


def test_names_stay_text(explore, browser):
    find = explore(conv_net(prefix=HOSTILE))
    find(".node")[0].click()
    assert HOSTILE in text_of(find("#detail h2")[0])
    assert (find("img"), browser.title) == ([], "net in Ferrule")


def test_offloaded_regions_are_listed_and_marked(explore):
    find = explore(conv_net(), "--backend=onednn")
    find("#regions a")[0].click()
    assert "Offloaded to onednn" in text_of(*find("#detail"))
    assert 0 < len(find(".node.offloaded")) < len(find(".node"))


def test_two_thousand_nodes(explore):
    g = Graph()
    y = g.input([[1.0] * 8])
    for _ in range(500):
        y = g.node("Add", g.node("Softmax", g.node("Neg", y)), g.node("Relu", y))
    g.output(y)
    find = explore(g.model())
    assert len(find(".node")) == 2000
    assert len(find("*")) < 20 * 2000
    find("#find")[0].send_keys("add #1999\n")
    assert text_of(find("#detail h2")[0]) == "Add #1999"
