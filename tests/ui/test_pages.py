"""The pages, in Chromium."""

import datetime as dt
import shlex
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import pytest

import msgflux.nn as nn
from msgflux.agents import Agent, Message, Reply, Usage
from msgflux.testing import ScriptedModel
from tests.support.browser import browser  # noqa: F401 (a fixture)
from tests.support.recordings import numbered
from tests.support.ui_server import ui
from tests.ui.conftest import LONG_RULES, MARKUP

pytestmark = pytest.mark.slow


@pytest.fixture
def open_ui(browser):  # noqa: F811
    """Gives a page that must raise no error, break no policy and ask no other server."""
    faults = []
    with ExitStack() as stack:

        def open_ui(folder, query="", **options):
            address = stack.enter_context(ui(folder))
            permissions = ["clipboard-read", "clipboard-write"]
            context = browser.new_context(permissions=permissions, **options)
            stack.callback(context.close)
            page = context.new_page()
            page.set_default_timeout(20_000)
            page.on("pageerror", lambda error: faults.append(error))
            page.on(
                "console", lambda said: "Content Security" in said.text and faults.append(said.text)
            )
            page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
            page.goto(address + query)
            page.address = address
            return page

        yield open_ui
    assert not faults


def expect(page, selector):
    from playwright.sync_api import expect

    expect.set_options(timeout=20_000)
    return expect(page.locator(selector))


def shows(page, requests):
    expect(page, ".line .id").to_have_text(requests.split())


def is_at(page, request):
    expect(page, "#bar h1").to_have_text(request)
    page.wait_for_selector(".stage .row")


def query_of(page):
    return parse_qs(urlsplit(page.url).query)


def feedback_in(store):
    return {tape.metadata["request_id"]: tape.feedback for tape in store.find(has_feedback=True)}


def test_search_and_filters_are_kept_in_the_address(open_ui, store, folder):
    store.add_feedback({"request_id": "r1"}, rating=-1, expected="delivery")
    store.add_feedback({"request_id": "r4"}, rating=1)
    page = open_ui(folder)
    shows(page, "r6 r5 r4 r3 r2 r1")
    for text, found in (("customer's", "r1"), ("کارت", "r3"), ("keyerror", "r5 r2")):
        page.fill("[name=text]", text)
        shows(page, found)
    page.fill("[name=where]", "plan = team")
    page.press("[name=where]", "Enter")
    page.select_option("[name=status]", "error")
    page.select_option("[name=since]", "1h")
    shows(page, "r5")
    assert query_of(page) == {
        "text": ["keyerror"],
        "where": ["plan=team"],
        "status": ["error"],
        "since": ["1h"],
    }
    page.reload()
    shows(page, "r5")
    expect(page, "[name=text]").to_have_value("keyerror")
    expect(page, "select[name=since]").to_have_value("1h")
    page.click(".removable")
    shows(page, "r5 r2")
    page.go_back()
    shows(page, "r5")
    page.click("text=Clear all")
    for choice, found in {"bad": "r1", "good": "r4", "any": "r4 r1", "none": "r6 r5 r3 r2"}.items():
        page.select_option("[name=feedback]", choice)
        shows(page, found)
    page.select_option("[name=since]", "between")
    page.fill("input[name=until]", "2020-01-01T00:00")
    expect(page, ".message h2").to_have_text("No request matches")


def test_going_back_before_the_overview_has_come_shows_the_earlier_list(open_ui, store, folder):
    page, held = open_ui(folder, "?status=error"), []
    expect(page, ".overview h2").to_contain_text("2 requests")
    page.route("**/api/overview?status=ok", lambda route: held.append(route))
    page.select_option("[name=status]", "ok")
    shows(page, "r6 r4 r3 r1")
    page.go_back()
    shows(page, "r5 r2")
    for route in held:
        route.continue_()


def test_new_tapes_appear_and_leave_the_focus_where_it_was(open_ui, store, serve, folder):
    page = open_ui(folder)
    shows(page, "r6 r5 r4 r3 r2 r1")
    page.keyboard.type("jj")
    serve({"r7": "Hello"})
    shows(page, "r7 r6 r5 r4 r3 r2 r1")
    expect(page, ".overview h2").to_contain_text("7 requests")
    page.keyboard.press("Enter")
    is_at(page, "r5")


def test_the_list_and_the_viewer_give_one_time_with_its_zone(open_ui, store, folder):
    seconds = next(store.find()).entries[0].start_ns // 10**9
    began = dt.datetime.fromtimestamp(seconds, dt.timezone(dt.timedelta(hours=9)))
    page = open_ui(folder, timezone_id="Asia/Tokyo", locale="en-US")
    expect(page, ".line time >> nth=0").to_contain_text(f"{began:%H:%M:%S} GMT+9")
    page.click(".line")
    expect(page, ".summary time").to_have_text(
        f"{began:%b} {began.day}, {began:%Y, %H:%M:%S} GMT+9"
    )


def test_a_large_count_is_exact_in_the_list(open_ui, serve, folder):
    reply = Reply(
        message=Message(role="assistant", content="Hi"), usage=Usage(input_tokens=1234567)
    )
    serve({"r1": "Hello"}, module=Agent(ScriptedModel([reply])))
    expect(open_ui(folder), ".line").to_contain_text("1,234,567 tokens")


def test_a_click_on_a_filter_counts_though_the_list_is_polled_meanwhile(open_ui, store, folder):
    page = open_ui(folder, "?where=plan=team")
    shows(page, "r6 r5 r4")
    page.hover(".removable")
    page.mouse.down()
    page.wait_for_event("request", lambda sent: "api/requests" in sent.url)
    page.mouse.up()
    shows(page, "r6 r5 r4 r3 r2 r1")


def test_a_long_list_has_pages(open_ui, serve, folder):
    serve(numbered(range(120)), module=nn.Lambda(abs))
    page = open_ui(folder)
    for newest, oldest, link in (
        (119, 70, "Older"),
        (69, 20, "Older"),
        (19, 0, "Newest"),
        (119, 70, "Older"),
    ):
        shows(page, " ".join(f"r{number}" for number in range(newest, oldest - 1, -1)))
        page.click(f".paging >> text={link}")


def test_new_tapes_do_not_move_a_list_that_is_scrolled(open_ui, serve, folder):
    serve(numbered(range(40)), module=nn.Lambda(abs))
    page = open_ui(folder)
    expect(page, ".overview h2").to_contain_text("40 requests")  # it may change the layout
    row = page.locator(".line:has(.id:text-is('r15'))")
    row.scroll_into_view_if_needed()
    before = row.bounding_box()["y"]
    serve({"new": 1, "newer": 2}, module=nn.Lambda(abs))
    expect(page, ".line").to_have_count(42)
    assert row.bounding_box()["y"] == pytest.approx(before, abs=1)


def test_the_overview_groups_failures_and_ranks_steps(open_ui, store, folder):
    page = open_ui(folder)
    expect(page, ".overview").to_contain_text("not the service's true rates")
    expect(page, ".failures .ranked").to_have_text(["KeyError in account2"])
    expect(page, ".step").to_have_text(["account _account2"])
    page.click(".tabs >> text=tokens")
    expect(page, ".step").to_have_text(["agent.model ScriptedModel25"])
    page.click(".tabs >> text=time")
    expect(page, ".step").to_have_count(4)
    page.click(".failures .ranked")
    shows(page, "r5 r2")
    assert query_of(page) == {"rank": ["time"], "failure": ["KeyError in account"]}
    expect(page, ".overview h2").to_contain_text("2 requests")
    page.locator(".columns a").last.press("Enter")
    expect(page, "select[name=since]").to_have_value("between")
    expect(page, ".line .id >> nth=0").to_have_text("r5")


def press(page, request, keys):
    """After a look at the tape, as a person would take."""
    is_at(page, request)
    page.wait_for_timeout(350)
    page.keyboard.type(keys)


def test_one_key_rates_a_request_and_moves_on(open_ui, store, folder):
    page = open_ui(folder, "?status=ok&feedback=none")
    shows(page, "r6 r4 r3 r1")
    page.keyboard.type("j\n")
    press(page, "r6", "g")
    press(page, "r4", "crefunds\n")
    press(page, "r3", "g")
    press(page, "r1", "k")  # it has left the list, but can still be put right
    press(page, "r3", "b")
    press(page, "r1", "g")
    expect(page, "#notice").to_have_text("r1 is rated good. That was the last.")
    expect(page, ".message h2").to_have_text("No request matches")
    assert feedback_in(store) == {
        "r6": {"rating": 1, "expected": "cards"},
        "r4": {"rating": -1, "expected": "refunds"},
        "r3": {"rating": -1},
        "r1": {"rating": 1, "expected": "cards"},
    }


def test_a_label_is_taken_back(open_ui, store, folder):
    store.add_feedback({"request_id": "r6"}, rating=-1, expected="loans")
    page = open_ui(folder)
    page.click(".line")
    press(page, "r6", "x")
    expect(page, "#notice").to_have_text("r6 has no label now.")
    assert feedback_in(store) == {}
    press(page, "r6", "c\n")
    expect(page, "#notice").to_contain_text("That is the recorded answer")


def test_words_that_are_typed_too_early_rate_nothing(open_ui, store, folder):
    page = open_ui(folder)
    page.click(".line")
    is_at(page, "r6")
    page.evaluate("""() => {
        for (const key of "jjjbilling") document.body.dispatchEvent(
            new KeyboardEvent("keydown", {key, bubbles: true}));
    }""")
    is_at(page, "r3")
    page.evaluate("""() => {
        for (const key of "ing") document.body.dispatchEvent(
            new KeyboardEvent("keydown", {key, bubbles: true}));
    }""")
    expect(page, "#notice").to_contain_text("too quickly")
    page.keyboard.type("u")
    expect(page, ".line:focus .id").to_have_text("r3")
    assert feedback_in(store) == {}


def test_a_durable_run_is_listed_as_it_last_stood(open_ui, runs, folder):
    page = open_ui(folder)
    expect(page, ".line .mark").to_have_text(["✓", "◷"])
    expect(page, ".line .first").to_have_text(["approved", "still waiting"])
    page.click(".line.waiting")
    page.click("text=List each time that it ran.")
    expect(page, ".line .mark").to_have_text(["◷"])
    assert query_of(page) == {"where": ["durable_run=still waiting"]}
    page.goto(f"{page.address}?where=durable_run=approved")
    expect(page, ".line .mark").to_have_text(["✓", "◷"])


def test_an_answer_that_is_no_text_is_corrected_as_json(open_ui, serve, folder):
    store = serve({"r1": "a"}, module=nn.Lambda(lambda text: {"team": "cards", "urgent": False}))
    page = open_ui(folder)
    page.click(".line")
    page.click("text=Fix answer")
    expect(page, "#expected").to_have_value('{"team": "cards", "urgent": false}')
    page.keyboard.type('{"team": \n')
    expect(page, "#notice").to_contain_text("not valid JSON")
    page.keyboard.type('"loans"}\n')
    expect(page, ".line .tag").to_have_text(["bad", 'expected: {"team": "loans"}'])
    assert feedback_in(store)["r1"]["expected"] == {"team": "loans"}


def test_a_large_value_comes_on_demand_while_its_tape_lasts(open_ui, serve, folder):
    serve({"r1": LONG_RULES}, module=nn.Lambda(str.upper))
    page, [file] = open_ui(folder), folder.glob("2*")
    with page.expect_response("**/api/tape?*") as first:
        page.click(".line")
    assert len(first.value.body()) < len(LONG_RULES) / 4
    page.locator(".written .more").first.click()
    expect(page, ".details").to_contain_text("The needle's here.")
    file.unlink()
    page.locator(".written .more").last.click()
    expect(page, ".details").to_contain_text("A recorder deletes old tapes")


def test_the_replay_command_is_copied(open_ui, store, tmp_path, folder):
    moved = folder.rename(tmp_path / "it's; here")
    page = open_ui(moved)
    page.click(".line")
    is_at(page, "r6")
    page.keyboard.type("y")
    expect(page, "#notice").to_contain_text("Copied")
    copied = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert copied == ["msgflux", "replay", str(max(moved.glob("2*"))), "package.module:pipeline"]


def test_two_tapes_open_where_they_part(open_ui, serve, folder):
    prices = {"tea": 3, "cake": 5}
    bill = nn.Sequential(str.split, nn.Map(nn.Lambda(lambda item: prices[item]), limit=1), sum)
    serve({"before": "tea cake"}, module=bill)
    prices["cake"] = 6
    serve({"after": "tea cake"}, module=bill)
    page = open_ui(folder)
    shows(page, "after before")
    page.keyboard.type("jjxkxd")
    expect(page, ".parting p").to_contain_text("differ at 1.step (lambda), item 1, in output")
    expect(page, ".parting mark").to_have_text(["5", "6"])
    expect(page, ".row[aria-selected=true]").to_contain_text(["item 1", "item 1"])
    page.keyboard.type("d")
    expect(page, ".row[aria-selected=true] .name").to_have_text(["Map", "Map"])
    page.keyboard.type("x")
    expect(page, ".column:focus-within > h2 a").to_have_text("before")


def test_a_report_shows_its_verdict_and_each_case_as_a_comparison(open_ui, report):
    page = open_ui(report)
    expect(page, ".verdict > :nth-child(-n+2)").to_contain_text(
        [
            "1 of 6 requests stopped (1 at 'alert')",
            "No clear difference on the other 5: 0.20 against 0.40",
        ]
    )
    expect(page, ".tabs a").to_have_text(["2 worse", "1 better", "1 stopped", "2 same"])
    shows(page, "r6 r1")
    page.keyboard.type("j\n")
    is_at(page, "r6")
    page.keyboard.type("j")
    is_at(page, "r1")
    expect(page, ".column > h2").to_contain_text(["Baselinecards", "Newloans"])
    expect(page, ".parting p").to_contain_text(
        "agent.model (ScriptedModel), in messages[0].content"
    )
    page.keyboard.type("u")
    page.click("text=1 stopped")
    page.click(".line.stopped")
    expect(page, "#page > .warning").to_contain_text("at 'alert' was called")


def test_all_that_a_tape_holds_stays_text(open_ui, store, serve, folder, report):
    serve({MARKUP: "No account"}, plan=MARKUP).add_feedback({"plan": MARKUP}, **{MARKUP: MARKUP})
    page, evaluation = open_ui(folder), open_ui(report)
    expect(page, ".line .id >> nth=0").to_have_text(MARKUP)
    expect(page, ".line .first >> nth=1").to_have_text(MARKUP)
    expect(page, ".overview h2").to_contain_text("7 requests")
    expect(evaluation, ".line .answer >> nth=0").to_have_text(f"cards → {MARKUP}")
    for one, title in ((page, MARKUP), (evaluation, "r6")):
        assert one.locator("img").count() == 0
        one.click(".line")
        is_at(one, title)
        assert one.locator("img").count() == 0


def test_an_empty_folder_says_how_to_fill_it(open_ui, store, folder, serve, tmp_path):
    page = open_ui(tmp_path)
    expect(page, ".message").to_contain_text("There are some in tapes.")
    expect(page, ".message pre").to_contain_text("FlightRecorder(")
    page.goto(f"{page.address}nowhere")
    expect(page, ".message h2").to_have_text("No such page")


def test_a_damaged_or_trimmed_tape_gets_a_helpful_page(open_ui, store, folder):
    (folder / "bad.jsonl").write_text("nonsense")
    page = open_ui(folder)
    page.click("text=Some files cannot be read")
    expect(page, ".problems p").to_contain_text("bad.jsonl: it is no msgflux tape")
    page.goto(f"{page.address}tape?file=bad.jsonl")
    expect(page, ".message h2").to_have_text("This file cannot be read")
    page.keyboard.type("u")
    page.click(".line")
    is_at(page, "r6")
    for file in sorted(folder.glob("2*"))[-2:]:
        file.unlink()
    press(page, "r6", "g")
    expect(page, ".message").to_contain_text("This tape is goneThe folder has no tape")
    page.click("text=Back to the list")
    shows(page, "r4 r3 r2 r1")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_phone(open_ui, report, folder, scheme):
    page, evaluation = open_ui(folder), open_ui(report)
    expect(page, ".overview h2").to_contain_text("6 requests")  # it comes after the list
    for one in (page, evaluation):
        one.set_viewport_size({"width": 360, "height": 640})
        one.emulate_media(color_scheme=scheme)
        for shown in (".line .id >> nth=0", "#bar h1"):
            expect(one, shown).to_have_text("r6")
            one.locator(shown).scroll_into_view_if_needed()
            expect(one, shown).to_be_in_viewport(ratio=0.9)
            widths = "[...document.querySelectorAll('html, #page')].map(one => one.scrollWidth)"
            assert one.evaluate(widths) == [360, 360]
            one.locator(shown).click()
        colour = one.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (colour == "rgb(255, 255, 255)") == (scheme == "light")
