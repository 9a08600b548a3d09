"""The viewer, in Chromium. Without one on the PATH these tests are skipped, but `make check-viewer` fails."""

import linecache
import os
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import undertow as ut
from marks import marked

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)("Chromium is not on the PATH.")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page offline. The test fails if the page logs an error, opens a dialog or asks for anything."""
    page = browser.new_page(offline=True, viewport={"width": 1400, "height": 900})
    path, trouble = tmp_path / "report.html", []
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))

    def opened(html):
        path.write_text(html, "utf-8")
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert not trouble


def model(w, x):
    for _ in range(60):
        x = np.tanh(x @ w)  # layer
        if x.max() > 2:  # read
            break
    return np.sum(np.sin(x))  # loss


@pytest.fixture(scope="module")
def report():
    arguments = np.eye(20), np.ones((20, 20))
    with ut.config(compile="now"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("undertow.inspect.findings._MIN_SHARE", 0)
        ut.grad(model)(*arguments)
        with ut.explain() as report:
            for _ in range(3):
                ut.grad(model)(*arguments)
    return report


def from_text(monkeypatch, name, code):
    monkeypatch.setitem(linecache.cache, name, (len(code), None, code.splitlines(keepends=True), name))
    names = {"np": np}
    exec(compile(code, name, "exec"), names)
    return names["loss"]


def test_source_graphs_kernels_and_timeline_are_linked(show, report):
    page = show(report.html())

    def chosen(pane):
        return page.locator(f"#{pane} .chosen b").all_text_contents()

    assert f"test_viewer.py:{marked(model, 'read')[1]}" in page.locator(".finding").first.text_content()
    assert "x.max() > 2" in page.text_content("#source .chosen")

    page.click("#source .ran:has-text('np.tanh')")
    assert chosen("forward") == ["matmul", "tanh"] and "sparing_matmul" in chosen("backward")
    assert page.locator("#forward .node:has(.tag) b").all_text_contents() == ["tanh"]
    assert chosen("forward-notes") == ["product", "loop"]
    assert "192.0 kB" in page.text_content("#line")  # 60 saved arrays of 20 by 20

    page.click("#forward .node:has-text('greater')")
    assert "x.max() > 2" in page.text_content("#source .chosen")
    page.press("#source", "ArrowDown")
    assert "sin" in chosen("forward") and "cos" in chosen("backward")

    page.select_option("#forward-choice", "0")
    page.click("#forward-notes .kernel.product")
    assert "np.tanh" in page.text_content("#source .chosen")

    assert page.text_content("#moment").startswith("at most")
    page.click("#timeline", position={"x": 1, "y": 40})
    assert "in run 1, of block 0" in page.text_content("#moment")


def mixed(x):
    y = np.tanh(x) * np.sin(x)  # large
    few = np.sort(x[:9])  # sorted
    few = few + np.linalg.det(np.outer(few, few) + np.eye(9))  # a determinant, with a comment that is far too long ....
    return np.sum(y) + np.sum(few)


@pytest.fixture(scope="module")
def merged():
    with ut.config(compile="now"), ut.explain() as report:
        ut.grad(mixed)(np.linspace(0, 1, 20_000))
    assert [block.role for block in report.blocks.values()] == ["forward", "backward", "merged"]
    return report


def test_a_merged_run_is_shown_whole_and_apart(show, merged):
    page = show(merged.html())
    time = page.evaluate("seconds => duration(seconds)", merged.blocks[2].run_seconds)
    for pane in "forward", "backward":
        assert f"\u00b7 {time} merged in 2 \u00b7" in page.text_content(f"#{pane}-choice")
        assert page.locator(f"#{pane}-notes .kernel").count() == 0
    assert page.locator("#merged-notes .kernel").count() == len(merged.blocks[2].kernels())
    page.click("#merged-notes .kernel.numpy")
    assert "np.sort" in page.text_content("#source .chosen")


def test_every_line_that_ran_in_numpy_is_marked(show, merged, monkeypatch):
    monkeypatch.setattr(merged, "findings", [])
    page = show(merged.html())
    numbers = page.locator("#source .row:has(.mark.numpy) .number").all_text_contents()
    assert numbers == [str(marked(mixed, "sorted")[1] + step) for step in (0, 1)]
    page.click("#source .ran:has-text('linalg.det')")
    assert "the gradient of det" in page.text_content("#line") and "cofactors" not in page.text_content("#merged-notes")


def test_choosing_a_line_keeps_the_sideways_scroll(show, merged):
    page = show(merged.html())
    page.eval_on_selector("#source", "pane => pane.scrollLeft = 200")
    page.press("#source", "ArrowDown")
    page.dispatch_event("#source .ran:has-text('np.tanh')", "click")
    assert page.eval_on_selector("#source", "pane => pane.scrollLeft") == 200


@pytest.mark.parametrize("button", ["#forward-notes .kernel.product", "#line button"])
def test_enter_keeps_the_focus(show, report, button):
    page = show(report.html())
    page.click("#source .ran:has-text('np.tanh')")
    page.locator(button).first.press("Enter")
    assert page.locator(button).first.evaluate("button => button === document.activeElement")


def test_a_click_on_the_peak_chooses_the_line_that_holds_most(show, report):
    page = show(report.html())
    assert "x.max() > 2" in page.text_content("#source .chosen")
    share = float(page.get_attribute("#timeline line", "x1")) / 1000
    page.click("#timeline", position={"x": share * page.locator("#timeline").bounding_box()["width"], "y": 40})
    assert "np.tanh" in page.text_content("#source .chosen")


def test_a_narrow_window_cuts_nothing_off(show, merged):
    page = show(merged.html())
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 420
    for pane in "#forward", "#backward":
        assert page.eval_on_selector(pane, "pane => pane.scrollWidth === pane.clientWidth && pane.clientWidth > 350")


def two_loops(x):
    total = 0.0
    for step in range(2000):  # taken
        total = 0.5 * total + np.sin(x[0] + step)
    for _ in range(1500):  # refused
        total = 0.5 * total + x[1] * len({1, 2})  # set
    for _ in range(100):
        x = np.tanh(x)  # saved
    return total + x.sum()


def test_hot_loops_and_what_was_computed_again_lead_to_their_lines(show, report):
    assert not show(report.html()).is_visible("#sections")
    with ut.config(compile="now", memory="8MB"), ut.explain() as looped:
        ut.grad(two_loops)(np.ones(20_000))
    page = show(looped.html())
    headings = page.locator("#sections h2").all_text_contents()
    assert headings == ["Hot loops", "Computed again, to keep saved values within 8.0 MB"]
    for mark, words in (
        ("taken", "as machine code"),
        ("refused", f"line {marked(two_loops, 'set')[1]}"),
        ("saved", "runs"),
    ):
        entry = page.locator(f".entry:has-text('test_viewer.py:{marked(two_loops, mark)[1]}')")
        assert words in entry.text_content()
        entry.click()
        assert page.text_content("#source .chosen").endswith(f"# {mark}")
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 420


def luminance(colour):
    """As WCAG 2 defines it."""
    parts = np.array(re.findall(r"\d+", colour), float) / 255
    return np.where(parts <= 0.04045, parts / 12.92, ((parts + 0.055) / 1.055) ** 2.4) @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_has_enough_contrast(show, report, scheme):
    page = show(report.html())
    page.emulate_media(color_scheme=scheme)
    resolve = "(body, name) => (body.style.color = `var(--${name})`, getComputedStyle(body).color)"
    texts, grounds = (
        {name: luminance(page.eval_on_selector("body", resolve, name)) + 0.05 for name in names.split()}
        for names in ("ink dim blue teal amber violet red", "page pane chosen near")
    )
    assert not [(t, g) for t, x in texts.items() for g, y in grounds.items() if max(x / y, y / x) < 4.5]


def test_a_long_function(show, monkeypatch):
    body = "".join(f"    x = np.sin(x) + y  # step {step}\n" for step in range(800))
    loss = from_text(monkeypatch, "long.py", f"def loss(y):\n    x = y\n{body}    return x.sum()\n")
    with ut.config(compile="off"), ut.explain() as report:
        ut.grad(loss)(np.ones(2))
    assert sum(block.operations for block in report.blocks.values()) > 3200
    page = show(report.html())
    page.eval_on_selector("#source", "pane => pane.scrollTop = 20 * 700")
    page.click("#source .ran:has-text('step 700')")
    assert page.locator("#forward .chosen b").all_text_contents() == ["sin", "add"]
    assert "cos" in page.locator("#backward .chosen b").all_text_contents()
    assert page.locator("#forward .chosen").first.bounding_box()["y"] < 900
    # Only what is in view has elements, which is what keeps the page quick.
    assert page.locator("*").count() < 1600


def test_a_click_survives_a_scroll(show, report):
    page = show(report.html())
    page.hover("#source .ran:has-text('np.tanh')")
    page.mouse.down()
    page.dispatch_event("#source", "scroll")
    page.mouse.up()
    assert "np.tanh" in page.text_content("#source .chosen")


HOSTILE = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(2)>",
    "<!--<script>",
    "\"'></iframe>$data ${script} &lt; `",
]


@pytest.mark.parametrize("is_framed", [False, True], ids=["file", "notebook"])
def test_source_text_and_names_stay_text(show, monkeypatch, is_framed):
    name = "<b onmouseover=alert(3)>\"'&amp;\udcff.py"
    body = "".join(f"    x = np.sin(x)  # {text}\n" for text in [*HOSTILE, "\u202eevil\x1b"])
    loss = from_text(monkeypatch, name, f"def loss(x, odd):\n{body}    odd(x > 0)\n    return x.sum()\n")
    odd = np.frompyfunc(type("Odd", (), {"__name__": HOSTILE[1], "__call__": lambda self, x: x})(), 1, 1)
    with ut.explain() as report:
        ut.grad(loss)(np.ones(2), odd)

    page = show(f"<!doctype html><p>a cell</p>{report._repr_html_()}" if is_framed else report.html())
    frame = page.frames[-1]
    assert len(page.frames) == 1 + is_framed
    shown = frame.locator("#source .code").all_text_contents()
    assert [code.partition("# ")[2] for code in shown if "np.sin(x)  #" in code][:5] == [*HOSTILE, r"\u202eevil\x1b"]
    frame.click("#source .ran:has-text('return x.sum()')")
    frame.click("#source .ran:has-text('odd(x > 0)')")
    assert frame.text_content("#line h3").startswith("<b onmouseover=alert(3)>\"'&amp;\\udcff.py:7")
    assert HOSTILE[1] in frame.text_content("#line .event")
    assert frame.locator("img, [onmouseover]").count() == 0 and frame.locator("script").count() == 2


def test_an_empty_report(show):
    with ut.explain() as report:
        pass
    assert "Nothing was recorded" in show(report.html()).text_content("#forward-notes")
