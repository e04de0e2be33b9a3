"""The viewer's tree of calls and its summary, in a real browser."""

import asyncio
from contextlib import ExitStack, suppress

import anyio
import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.cli import main
from tests.support.durable_shop import runs_of
from tests.support.viewer import (
    MARKUP,
    chosen,
    failed_run,
    in_every_home,
    in_thread,
    names,
    search,
    shown,
)

pytestmark = pytest.mark.slow


def test_it_opens_at_the_error_and_a_click_shows_another_call(view):
    page = view(failed_run())
    assert chosen(page) == "charge"
    for text in ("KeyError: 'card'", "in failed_run"):
        assert text in page.text_content(".details")
    page.click(".row:has-text('fetch')")
    for text in ("needle", "list[2]", "[1, 2]", "cachemiss"):
        assert text in page.text_content(".details")


def test_it_shows_the_gradient_norm(view):
    with mf.Tape(grad=True) as tape:
        loss = nn.Linear(3, 4)(np.ones(3, np.float32)).sum()
    tape.backward(loss)
    page = view(tape)
    assert page.text_content("dt:text('gradient norm') + dd") == "2"
    assert page.text_content("dt:text-is('output') + dd") == "Tensor float32[4]"


@in_every_home
def test_the_keyboard_moves_folds_and_searches(view, tab):
    page = view(failed_run())
    keyboard = tab.keyboard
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
        keyboard.press(key)
        assert (chosen(page), len(names(page))) == (name, rows), key
    keyboard.type("/NEEDLE cache=miss")
    page.wait_for_selector(".found:text-is('1 match')")
    assert (chosen(page), names(page)) == ("fetch", ["request", "load", "fetch"])
    keyboard.type("!")
    page.wait_for_selector(".found:text-is('0 matches')")
    assert (page.text_content(".found"), names(page)) == ("0 matches", [])
    keyboard.press("Escape")
    assert names(page) == ["request", "load", "charge"]
    page.click(".unfold")
    assert len(names(page)) == 4
    page.click(".fold")
    assert names(page) == ["request", "load", "charge"]


def test_bars_are_exact_to_the_nanosecond_and_zoom(view):
    tape = failed_run()
    spans = [(0, 4000), (1001, 2000), (1501, 500), (3500, 500)]
    for entry, (start, length) in zip(tape.entries, spans, strict=True):
        entry.start_ns, entry.duration_ns = 2**62 + start, length
    page = view(tape)

    def fetch_bar():
        return page.evaluate("""() => {
            const bar = document.querySelector("[data-index='2'] .bar");
            const [a, b] = [bar, bar.parentNode].map((node) => node.getBoundingClientRect());
            return [(a.x - b.x) / b.width, a.width / b.width];
        }""")

    assert fetch_bar() == pytest.approx([1501 / 4000, 500 / 4000], abs=0.001)
    page.dblclick(".row:has-text('load') .time")
    assert fetch_bar() == pytest.approx([0.25, 0.25], abs=0.001)


@in_every_home
def test_markup_stays_text(view):
    context = mf.ExecutionContext(metadata={"note": MARKUP})
    with context, mf.Tape(values=True) as tape, suppress(ValueError), mf.traced(MARKUP, MARKUP):
        raise ValueError(MARKUP)
    page = view(tape)
    assert chosen(page) == MARKUP
    assert page.text_content(".chip") == f"note={MARKUP}"
    assert page.text_content("pre.failure") == f"ValueError: {MARKUP}"
    assert page.locator("img").count() == 0


def test_ten_thousand_calls_make_only_the_rows_in_view(view):
    with mf.Tape() as tape, mf.traced("all"):
        for index in range(10_000):
            with mf.traced(f"step{index}"):
                pass
    page = view(tape)
    page.evaluate("document.querySelector('.calls').scrollTop = 5000 * 24")
    page.wait_for_selector(".name :text-is('step5005')")
    assert len(names(page)) < 60
    page.press(".calls", "End")
    assert chosen(page) == "step9999"
    page.fill(".search", "step777")
    assert page.text_content(".found") == "11 matches"


def test_it_follows_the_theme_and_fits_a_phone(view):
    page = view(failed_run())
    colours = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    page.click(".theme")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == colours[0]
    assert colours[0] != colours[1]
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".details").bounding_box()["width"] == 360


def test_an_empty_tape_says_so(view):
    page = view(mf.Tape())
    for button in (".fold", ".unfold", ".zoom"):
        page.click(button)
    page.fill(".search", "x")
    assert page.text_content(".details") == "This tape has no calls."


def test_tapes_in_a_notebook_leave_each_other_and_the_page_alone(tab):
    host = "<style>.row { display: none }</style><p class='calls'>host</p>"
    tab.set_content(host + failed_run()._repr_html_() * 2)
    first, second = tab.frames[1:]
    first.fill(".search", "needle")
    assert (chosen(first), chosen(second)) == ("fetch", "charge")
    assert second.locator(".row").first.is_visible()
    assert tab.text_content(".calls") == "host"
    assert tab.evaluate("getComputedStyle(document.body).display") == "block"


def test_a_long_key_breaks_only_after_its_dots(view):
    with mf.Tape() as tape, mf.traced("get"):
        mf.annotate(**{"http.response.status_code": 200})
    page = view(tape)
    page.set_viewport_size({"width": 300, "height": 600})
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


def row(page, name):
    return page.locator(".row", has=page.locator(f".name :text-is('{name}')"))


@in_every_home
def test_it_opens_at_the_item_whose_error_was_raised(view):
    second_began = anyio.Event()

    async def look_up(key):
        with anyio.CancelScope(shield=True):
            if key == "raised":
                await second_began.wait()
            else:
                second_began.set()
                await anyio.sleep(0.01)
            raise KeyError("card")

    with mf.Tape(values=True) as tape, suppress(KeyError):
        in_thread(nn.Map(look_up), ["raised", "late"])
    page = view(tape)
    assert "raised" in shown(page, "[data-title=Inputs]")
    assert page.text_content(".outcome") == "failed, with 2 errors"
    page.press(".calls", "Home")
    page.press(".origin", "Enter")
    assert "raised" in shown(page, "[data-title=Inputs]")


def test_it_opens_at_a_caller_that_raised_its_own_error(view):
    with mf.Tape() as tape, suppress(KeyError), mf.traced("caller"):
        with suppress(KeyError), mf.traced("child"):
            raise KeyError("card")
        raise KeyError("card")
    assert chosen(view(tape)) == "caller"


@pytest.mark.parametrize(
    ("cancels", "outcome", "opening"),
    [(False, "1 error, recovered", "request"), (True, "cancelled after 1 error", "wait")],
)
def test_only_a_run_that_succeeded_has_recovered(view, cancels, outcome, opening):
    with mf.Tape() as tape, suppress(asyncio.CancelledError), mf.traced("request"):
        with suppress(KeyError), mf.traced("first"):
            raise KeyError
        with mf.traced("wait"):
            if cancels:
                raise asyncio.CancelledError
    page = view(tape)
    assert (page.text_content(".outcome"), chosen(page)) == (outcome, opening)


@pytest.mark.parametrize("width", [1280, 360])
def test_every_row_shows_its_gradient_norm(view, width):
    with mf.Tape(grad=True) as tape:
        loss = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4))(np.ones(3, np.float32)).sum()
    tape.backward(loss)
    page = view(tape)
    page.set_viewport_size({"width": width, "height": 640})
    norms = page.locator(".row .grad:visible").all_inner_texts()
    assert norms == [f"{entry.grad_norm:.4g}" for entry in tape.entries]


def test_a_deep_call_shows_its_depth_and_its_name(view):
    with mf.Tape() as tape, ExitStack() as blocks:
        for depth in range(200):
            blocks.enter_context(mf.traced(f"level{depth}"))
    page = view(tape)
    page.set_viewport_size({"width": 360, "height": 640})
    page.press(".calls", "End")
    assert row(page, "level199").locator(".depth").text_content() == "199"
    assert row(page, "level199").locator(".name").evaluate("(n) => n.scrollWidth == n.clientWidth")
    assert page.text_content("dt:text-is('depth') + dd") == "199"


def test_a_replayed_call_says_so(view):
    step = nn.Sequential(nn.Lambda(abs, external=True))
    with mf.Tape(values=True) as recorded:
        step(-1)
    with mf.Tape(values=True) as tape:
        recorded.replay(step)
    page = view(tape)
    assert page.locator(".row .badge").all_text_contents() == ["replayed"]
    assert (search(page, "replayed"), chosen(page)) == ("1 match", "abs")


def test_it_opens_at_the_call_that_waits(view, tmp_path):
    in_thread(runs_of(tmp_path / "runs.db", tmp_path / "ledger").start, "a", "tea")
    with pytest.raises(SystemExit, match=r"^0$"):
        in_thread(main, ["runs", str(tmp_path / "runs.db"), "a", "-o", str(tmp_path / "run.jsonl")])
    page = view(tmp_path / "run.jsonl")
    assert page.text_content(".outcome") == "waiting"
    assert set(page.locator(".row .badge").all_text_contents()) == {"waiting"}
    assert page.locator(".row").last.get_attribute("aria-selected") == "true"


@pytest.mark.parametrize(("idempotent", "badges"), [(False, ["in doubt"]), (True, [])])
def test_an_effect_that_timed_out_is_in_doubt(view, idempotent, badges):
    def charge():
        raise TimeoutError

    with mf.Tape(values=True) as tape, suppress(TimeoutError):
        nn.Lambda(charge, external=True, idempotent=idempotent)()
    page = view(tape)
    assert page.locator(".row .badge").all_text_contents() == badges
    assert ("may or may not have happened" in shown(page)) == bool(badges)


def test_a_phone_shows_the_request_id(view):
    metadata = {f"label{n}": "a long value " * 5 for n in range(9)} | {"request_id": "f3" * 16}
    with mf.ExecutionContext(metadata=metadata), mf.Tape() as tape, mf.traced("a long name " * 20):
        pass
    page = view(tape)
    page.set_viewport_size({"width": 360, "height": 640})
    chip = page.locator(".chip", has_text="request_id").bounding_box()
    summary = page.locator(".summary").bounding_box()
    assert chip["x"] + chip["width"] <= 360
    assert chip["y"] + chip["height"] <= summary["y"] + summary["height"]


@in_every_home
def test_the_folding_comes_back_after_a_search(view, tab):
    page = view(failed_run())
    page.click(".fold")
    search(page, "needle")
    assert names(page) == ["request", "load", "fetch"]
    tab.keyboard.press("Escape")
    assert (names(page), chosen(page)) == (["request", "load", "charge"], "fetch")
    assert page.text_content(".row.cursor .name") == "load"
    tab.keyboard.press("ArrowRight")
    assert page.text_content(".row.cursor .name") == "fetch"


def test_the_file_takes_the_focus_and_a_notebook_keeps_it(view, tab):
    assert view(failed_run()).evaluate("document.activeElement.className") == "calls"
    tab.goto("about:blank")
    tab.set_content("<input autofocus>")
    tab.focus("input")
    add = "(frame) => document.body.insertAdjacentHTML('beforeend', frame)"
    tab.evaluate(add, failed_run()._repr_html_())
    tab.frame_locator("iframe").locator(".row").first.wait_for()
    assert tab.evaluate("document.activeElement.tagName") == "INPUT"


@pytest.mark.parametrize("home", ["lazy"])
def test_two_viewers_share_a_page_and_leave_it_the_other_keys(view):
    tape = failed_run()
    _, load, fetch, _ = (str(entry.id) for entry in tape.entries)
    page = view(tape)
    page.evaluate(
        """(open) => {
            for (const box of [a, b]) box.style.cssText = "float: left; width: 50%; height: 90vh";
            window.second = mountViewer(b, data, { ask, open });
            window.left = [];
            addEventListener("keydown", (event) => event.defaultPrevented || left.push(event.key));
        }""",
        load,
    )
    page.keyboard.press("Home")
    page.keyboard.type("gbcjkuydx?z")
    assert page.locator("h2").all_text_contents() == ["request", "load"]
    assert page.evaluate("left.join('')") == "gbcjkuydx?"
    page.evaluate("(id) => second.select(id)", fetch)
    page.evaluate("document.activeElement.blur()")
    page.keyboard.press("End")
    assert page.locator("h2").all_text_contents() == ["request", "fetch"]
    assert page.locator(".msgflux-viewer [id]").count() == 0
    assert page.evaluate("typeof element + typeof Viewer") == "undefinedundefined"
