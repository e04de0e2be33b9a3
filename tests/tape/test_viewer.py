"""The viewer, in a real browser."""

import html
import json
import re
import shutil
from contextlib import suppress
from importlib.util import find_spec

import httpx
import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.cli import main
from tests.support import require
from tests.support.values import Box, Point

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
    shown = tape._repr_html_()
    assert shown.startswith('<iframe title="msgflux tape" sandbox="allow-scripts" srcdoc="')
    assert re.findall(r"<[/\w]*", shown) == ["<iframe", "<pre", "</pre", "</iframe"]


def test_a_notebook_that_drops_the_frame_is_left_with_the_start_of_the_tree():
    def fallback(tape):
        return html.unescape(re.search("<pre>(.*)</pre>", tape._repr_html_(), re.DOTALL)[1])

    tape = failed_run()
    assert fallback(tape) == str(tape)
    with mf.Tape() as tape:
        nn.Map(nn.Sequential(*[abs] * 20))(range(20))
    assert fallback(tape).splitlines() == [*str(tape).splitlines()[:200], "…"]


def calls_in(tape):
    """What the page is given to draw."""
    document = html.unescape(tape._repr_html_())
    return json.loads(re.search('application/json">(.*?)</script>', document)[1])["calls"]


@pytest.mark.parametrize(
    ("value", "ending"),
    [
        ("x" * 10_000, "x'… (10,000 long)"),
        (list(range(1000)), "… 915 more]"),
        (dict.fromkeys(range(1000)), "…: 963 more}"),
        (Box(Point(1, 2)), "Box(corner=Point(x=1, y=2), colour=Colour(name='RED', value='red'))"),
        (httpx.Response(404, text="gone"), "<Response 404 'gone'>"),
        ({10**5000}, "<set>"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_is_shown_opened_up_and_cut_short(value, ending):
    with mf.Tape(values=True) as tape, mf.traced("step") as call:
        call.output = value
    [[name, text]] = calls_in(tape)[0]["values"]
    assert name == "output"
    assert text.endswith(ending)
    assert len(text) <= 1001


@pytest.mark.anyio
async def test_only_the_first_events_are_shown():
    async def chatter():
        for number in range(53):
            await mf.aemit(number)

    with mf.Tape(values=True) as tape:
        async with mf.astream(nn.Lambda(chatter)) as stream:
            assert len([event async for event in stream]) == 53
    events = calls_in(tape)[0]["events"]
    assert events == [*(["progress", str(n)] for n in range(50)), ["…", "3 more"]]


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


@slow
def test_a_long_key_breaks_only_after_its_dots(view):
    with mf.Tape() as tape, mf.traced("get"):
        mf.annotate(**{"http.response.status_code": 200})
    page = view(tape)
    page.set_viewport_size({"width": 900, "height": 600})
    page.locator(".row").click()
    tops = page.locator("dt", has_text="http.response.status_code").evaluate("""(key) =>
        [...key.childNodes].flatMap((node) => [...node.textContent].map((_, index) => {
          const range = new Range();
          range.setStart(node, index);
          range.setEnd(node, index + 1);
          return range.getBoundingClientRect().top;
        }))""")
    breaks = {index for index in range(1, len(tops)) if tops[index] != tops[index - 1]}
    assert breaks
    assert breaks <= {len("http."), len("http.response.")}
