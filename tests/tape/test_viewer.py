"""The viewer, in a real browser."""

import shutil
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.cli import main
from tests.support import require

slow = pytest.mark.slow
MARKUP = "</script><!--<script><img src=x>\"'&amp;$data\u2028"


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "the viewer's tests need chromium on PATH")
    require(find_spec("playwright"), "the viewer's tests need playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def tab(browser):
    """A page that must log no error, break no policy and ask for nothing but its own file."""
    page, faults = browser.new_page(offline=True), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda sent: sent.url.endswith("/tape.html") or faults.append(sent.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def view(tab, tmp_path):
    def view(tape):
        tape.save(tmp_path / "tape.jsonl")
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["view", str(tmp_path / "tape.jsonl"), "-o", str(tmp_path / "tape.html")])
        tab.goto((tmp_path / "tape.html").as_uri())
        return tab

    return view


def failed_run():
    with mf.Tape(values=True) as tape, suppress(KeyError), mf.traced("request"):
        with mf.traced("load"), mf.traced("fetch", "needle") as call:
            mf.annotate(cache="miss")
            call.output = [1, 2]
        with mf.traced("charge"):
            raise KeyError("card")
    return tape


def names(page):
    return [name.removeprefix("✗ ") for name in page.locator(".row .name").all_text_contents()]


def chosen(page):
    return page.locator("#details h2").text_content()


def test_a_notebook_gets_one_sandboxed_frame():
    with mf.Tape() as tape, mf.traced(MARKUP):
        pass
    html = tape._repr_html_()
    assert html.startswith('<iframe title="msgflux tape" sandbox="allow-scripts" srcdoc="')
    assert html.count("<") == 2


@slow
def test_it_opens_at_the_error_and_a_click_shows_another_call(view):
    page = view(failed_run())
    assert chosen(page) == "charge"
    for text in ("KeyError: 'card'", "in failed_run"):
        assert text in page.text_content("#details")
    page.click(".row:has-text('fetch')")
    for text in ("'needle'", "list[2]", "[1, 2]", "cachemiss"):
        assert text in page.text_content("#details")


@slow
def test_it_shows_the_gradient_norm(view):
    with mf.Tape(grad=True) as tape:
        loss = nn.Linear(3, 4)(np.ones(3, np.float32)).sum()
    tape.backward(loss)
    page = view(tape)
    assert page.text_content("dt:text('gradient norm') + dd") == "2"
    assert page.text_content("dt:text-is('output') + dd") == "Tensor float32[4]"


@slow
def test_the_keyboard_moves_folds_and_searches(view):
    page = view(failed_run())
    page.focus("#calls")
    for key, name, rows in [
        ("Home", "request", 4),
        ("ArrowDown", "load", 4),
        ("ArrowLeft", "load", 3),
        ("ArrowRight", "load", 4),
        ("ArrowRight", "fetch", 4),
        ("ArrowLeft", "load", 4),
        ("Enter", "load", 3),
        ("e", "charge", 3),
    ]:
        page.keyboard.press(key)
        assert (chosen(page), len(names(page))) == (name, rows), key
    page.keyboard.type("/NEEDLE cache=miss")
    assert (chosen(page), names(page)) == ("fetch", ["request", "load", "fetch"])
    page.keyboard.type("!")
    assert (page.text_content("#found"), names(page)) == ("0 matches", [])
    page.keyboard.press("Escape")
    assert len(names(page)) == 4
    page.click("#fold")
    assert names(page) == ["request", "load", "charge"]


@slow
def test_bars_are_exact_to_the_nanosecond_and_zoom(view):
    tape = failed_run()
    spans = [(0, 4000), (1001, 2000), (1501, 500), (3500, 500)]
    for entry, (start, length) in zip(tape.entries, spans, strict=True):
        entry.start_ns, entry.duration_ns = 2**62 + start, length
    page = view(tape)

    def fetch_bar():
        return page.evaluate("""() => {
            const bar = document.querySelector("#call-2 .bar");
            const [a, b] = [bar, bar.parentNode].map((node) => node.getBoundingClientRect());
            return [(a.x - b.x) / b.width, a.width / b.width];
        }""")

    assert fetch_bar() == pytest.approx([1501 / 4000, 500 / 4000], abs=0.001)
    page.dblclick(".row:has-text('load') .time")
    assert fetch_bar() == pytest.approx([0.25, 0.25], abs=0.001)


@slow
def test_markup_stays_text(view):
    context = mf.ExecutionContext(metadata={"note": MARKUP})
    with context, mf.Tape(values=True) as tape, suppress(ValueError), mf.traced(MARKUP, MARKUP):
        raise ValueError(MARKUP)
    page = view(tape)
    assert chosen(page) == MARKUP
    assert page.text_content(".chip") == f"note={MARKUP}"
    assert page.text_content("pre.failure") == f"ValueError: {MARKUP}"
    assert page.locator("img").count() == 0


@slow
def test_ten_thousand_calls_make_only_the_rows_in_view(view):
    with mf.Tape() as tape, mf.traced("all"):
        for index in range(10_000):
            with mf.traced(f"step{index}"):
                pass
    page = view(tape)
    page.evaluate("document.getElementById('calls').scrollTop = 5000 * 24")
    page.wait_for_selector(".name:text-is('step5005')")
    assert len(names(page)) < 60
    page.press("#calls", "End")
    assert chosen(page) == "step9999"
    page.fill("#search", "step777")
    assert page.text_content("#found") == "11 matches"


@slow
def test_it_follows_the_theme_and_fits_a_phone(view):
    page = view(failed_run())
    colours = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    page.click("#theme")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == colours[0]
    assert colours[0] != colours[1]
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#details").bounding_box()["width"] == 360


@slow
def test_an_empty_tape_says_so(view):
    page = view(mf.Tape())
    for button in ("#fold", "#unfold", "#zoom"):
        page.click(button)
    page.fill("#search", "x")
    assert page.text_content("#details") == "This tape has no calls."


@slow
def test_tapes_in_a_notebook_leave_each_other_and_the_page_alone(tab):
    host = "<style>.row { display: none }</style><p id='calls'>host</p>"
    tab.set_content(host + failed_run()._repr_html_() * 2)
    first, second = tab.frames[1:]
    first.fill("#search", "needle")
    assert (chosen(first), chosen(second)) == ("fetch", "charge")
    assert second.locator(".row").first.is_visible()
    assert tab.text_content("#calls") == "host"
    assert tab.evaluate("getComputedStyle(document.body).display") == "block"
