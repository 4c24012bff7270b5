import functools
import runpy
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.exports import needs

pytestmark = [pytest.mark.slow, needs("chromium", "chromedriver", "clang", "wasm-ld")]

DRAWINGS = {
    "0": [[(0, -80), (-40, -50), (-50, 10), (-30, 70), (10, 80), (45, 40), (45, -40), (0, -80)]],
    "2": [[(-45, -55), (-15, -85), (25, -70), (25, -20), (-15, 45), (-45, 80), (55, 80)]],
    "4": [[(0, -80), (-55, 25), (55, 20)], [(30, -35), (10, 80)]],
    "7": [[(-45, -80), (45, -80), (-15, 80)], [(-30, 0), (50, 0)]],
}


@pytest.fixture
def site(tmp_path):
    runpy.run_path(Path(__file__).parents[2] / "examples/web/build.py")["build"](tmp_path)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_the_page_reads_what_is_drawn_on_it(browser, site, tmp_path):
    from selenium.webdriver import ActionChains  # noqa: PLC0415
    from selenium.webdriver.support.wait import WebDriverWait  # noqa: PLC0415

    browser.get(site)
    pad, answer, clear = (browser.find_element("id", name) for name in ("pad", "answer", "clear"))
    read = []
    for strokes in DRAWINGS.values():
        WebDriverWait(browser, 60).until(lambda _: answer.text == "Ready")
        mouse = ActionChains(browser, duration=0)
        for first, *rest in strokes:
            mouse.move_to_element_with_offset(pad, *first).click_and_hold()
            for point in rest:
                mouse.move_to_element_with_offset(pad, *point)
            mouse.release()
        mouse.perform()
        read.append(answer.text.split()[0])
        browser.save_screenshot(str(tmp_path / "page.png"))
        clear.click()
    assert read == list(DRAWINGS)
    assert browser.get_log("browser") == []
