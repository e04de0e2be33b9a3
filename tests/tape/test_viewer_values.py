"""The viewer's values, chats and search, in a real browser and in each of its homes."""

from contextlib import suppress

import numpy as np
import pytest

import msgflux as mf
from msgflux.agents import Message, image_part
from msgflux.http import HTTP, StatusError
from msgflux.testing import ScriptedModel
from tests.support.viewer import (
    MARKUP,
    PERSIAN,
    RULES,
    chosen,
    conversation,
    in_every_home,
    in_thread,
    returning,
    search,
    shown,
    support_chat,
)

pytestmark = pytest.mark.slow

IN_VIEW = """(node) => {
    const [box, pane] = [node, node.closest(".details")].map((one) => one.getBoundingClientRect());
    return pane.top - 1 <= box.top && box.bottom <= pane.bottom + 1;
}"""


def is_in_view(page, selector):
    shown(page)
    return page.locator(selector).evaluate(IN_VIEW)


@in_every_home
def test_a_model_call_is_a_whole_chat(view, tab):
    page = view(support_chat())
    tab.keyboard.press("End")
    text = shown(page)
    roles = page.locator(".role").all_text_contents()
    assert roles == ["system", "user", "assistant", "tool", "assistant"]
    assert "I should look the order up first." in page.inner_text(".thinking")
    for part in ("find_order", "A-1057", "C:\\Users\\Zoë"):
        assert part in page.inner_text(".tool-call")
    for part in ("find_order", "call_1", "the customer's second"):
        assert part in page.inner_text("[data-role=tool]")
    assert "It is refunded.\nAnything else?" in text
    assert "tokens: 2,431 in, 2,048 cached, 57 out" in text
    assert page.locator("img").evaluate("(one) => one.decode().then(() => one.naturalWidth)") == 120
    assert page.locator("[data-role=user] .text").evaluate("(one) => one.matches(':dir(rtl)')")
    tab.keyboard.press("r")
    assert is_in_view(page, "[data-title=Reply] .message")


@in_every_home
def test_a_long_text_opens_in_full_by_keyboard(view, tab):
    page = view(returning(RULES))
    assert "Rule 199" not in shown(page)
    for key in ("v", "Tab", "Tab", "Enter"):
        tab.keyboard.press(key)
    assert RULES in shown(page)
    tab.keyboard.press("Enter")
    assert "Rule 199" not in shown(page)
    tab.keyboard.press("o")
    assert RULES in shown(page)


def test_megabytes_of_text_open_with_nothing_lost(view):
    text = RULES * 100 + "word " * 30_000 + "x🙂" * 50_000
    page = view(returning(text))
    page.keyboard.press("o")
    assert page.text_content(".text") == text


@in_every_home
def test_a_long_list_and_a_large_array_open_in_full(view):
    page = view(returning({"rows": [f"row {n}" for n in range(1100)], "all": np.arange(3000)}))
    for label in ("Show 992 more", "Show 76 more", "Show 44 more", "Show all"):
        page.get_by_role("button", name=label, exact=True).click()
    assert str(list(range(3000))) in shown(page)
    keys, texts = (page.locator(f".group .group {one}") for one in (".entry .key", ".text"))
    assert keys.all_text_contents() == [str(n) for n in range(1100)]
    assert texts.all_text_contents() == [f"row {n}" for n in range(1100)]


@in_every_home
def test_the_last_of_two_hundred_turns_shows_them_all(view, tab):
    page = view(conversation(200))
    tab.keyboard.press("End")
    text = shown(page)
    assert page.locator(".message").count() == 400
    assert all(f"Question {n}. " in text and f"Answer {n}." in text for n in range(200))


@in_every_home
def test_search_finds_text_as_it_was_written(view):
    page = view(support_chat())
    for query, count, mark in [
        ("customer's", "2 matches", "customer's"),
        ("c:\\users\\ZOË", "3 matches", "C:\\Users\\Zoë"),
        (PERSIAN, "3 matches", PERSIAN),
        ('"rule 187."', "2 matches", "Rule 187."),
    ]:
        page.press(".search", "Escape")
        assert search(page, query) == count
        assert is_in_view(page, "mark.current")
        assert page.text_content("mark.current") == mark
    page.press(".search", "Escape")
    search(page, "refund 150.")
    assert "Rule 150." in shown(page)  # though the other word is on every line before it
    page.press(".search", "Escape")
    assert search(page, "iVBORw0KGgo") == "0 matches"  # an image's data is not text


@in_every_home
def test_search_opens_the_way_to_each_match(view, tab):
    rows = [{"a": {"b": {"c": f"{n} needle" if n in (70, 1090) else ""}}} for n in range(1100)]
    page = view(returning(rows))
    assert search(page, "needle") == "1 match"
    tab.keyboard.press("Enter")
    for key, number in [("m", 1090), ("m", 70), ("M", 1090)]:
        shown(page)
        tab.keyboard.press(key)
        assert page.text_content(".text:has(mark.current)") == f"{number} needle"
        assert is_in_view(page, "mark.current")


@in_every_home
def test_a_failed_http_call_shows_its_response(view, server):
    server.handler = lambda exchange: exchange.reply({"reason": "carte refusée"}, 402)
    with mf.Tape(values=True) as tape, suppress(StatusError), mf.traced("pay"):
        in_thread(HTTP(server.url), "POST", "/charges")
    page = view(tape)
    for text in ("402 Payment Required", f"POST {server.url}/charges", "carte refusée"):
        assert text in shown(page, "[data-title=Response]")
    assert "HTTP 402" in page.text_content(".row.cursor")
    page.click("button:text('as text')")
    assert '{"reason": "carte refus\\u00e9e"}' in shown(page)


@in_every_home
def test_only_a_raster_image_on_the_tape_is_drawn(view, server):
    urls = [f"{server.url}/cat.png", "data:image/svg+xml;base64,PHN2Zy8+"]
    message = Message(role="user", content=[MARKUP, *map(image_part, urls)])
    with mf.Tape(values=True) as tape:
        ScriptedModel([ScriptedModel.tool_call(MARKUP, **{MARKUP: MARKUP})])([message])
    page = view(tape)
    assert all(url in shown(page) for url in urls)
    assert page.text_content(".tool-name") == page.text_content(".tool-call .key") == MARKUP
    assert (page.locator("img, a").count(), server.requests) == (0, [])


@in_every_home
def test_a_damaged_value_spoils_only_itself(view, tmp_path):
    value = ["before", b"bytes", np.arange(3), "data:image/png;base64,AAAA", "after"]
    returning(value).save(path := tmp_path / "damaged.jsonl")
    path.write_text(path.read_text().replace('"base64":"', '"base64":"!'))
    page = view(path)
    page.wait_for_selector(":text('This image is damaged.')")
    assert shown(page).count("<damaged value>") == 2
    assert page.locator(".text").all_text_contents() == ["before", "after"]


@pytest.mark.parametrize("home", ["notebook"])
def test_a_notebook_says_what_it_left_out(view):
    page = view(returning(["long " * 500_000, RULES]))
    assert "For the longest values, save the tape" in page.text_content(".summary")
    page.click(".open-all")
    assert RULES in shown(page)
    assert page.locator(".left-out").count() == 1


@pytest.mark.parametrize("home", ["lazy"])
def test_a_question_that_fails_says_why_in_its_place(view, host):
    page = view(returning(RULES))
    host.error = "The tape was trimmed."
    page.fill(".search", "rule")
    page.wait_for_selector(".found :text('The tape was trimmed.')")
    page.click(".written .more")
    page.wait_for_selector(".written :text('The tape was trimmed.')")
    host.error = None
    page.click("button:text('Try again')")
    assert RULES in shown(page)
    assert chosen(page) == "step"
