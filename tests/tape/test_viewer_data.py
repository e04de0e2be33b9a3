"""What the viewer's script is given. The other tests of the viewer see what it makes of that."""

import html
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Message, Reply
from msgflux.errors import ArgumentError
from msgflux.tape.internal import log_of
from msgflux.views.internal import Viewer, page
from tests.support.values import Box, Point
from tests.support.viewer import MARKUP, conversation, failed_run, returning, support_chat

SAMPLES = sorted(Path(__file__).parents[1].glob("samples/tape-*.jsonl"))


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


def written(nodes, ref):
    """A node on one line, as `label note text (key=item, ...)`."""
    if isinstance(ref, str):
        return ref
    node = nodes[str(ref)]
    items = [written(nodes, item) for item in node.get("items", ())]
    if "keys" in node:
        items = [f"{key}={item}" for key, item in zip(node["keys"], items, strict=True)]
    if node["kind"] in ("run", "chat"):
        return ", ".join(items)
    label = node.get("label", node["kind"] if items else None)
    parts = [label, node.get("note"), node.get("text"), items and f"({', '.join(items)})"]
    return " ".join(filter(None, parts))


def section(tape, title, index=0):
    data = Viewer(log_of(tape)).data()
    pairs = dict(data["calls"][index]["sections"])[title]
    return ", ".join(written(data["nodes"], ref) for _, ref in pairs)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("x" * 10_000, "x" * 10_000),
        (list(range(1000)), str(list(range(1000)))),
        (dict.fromkeys(range(2000)), f"dict ({', '.join(f'{n}=None' for n in range(2000))})"),
        (
            Box(Point(1, 2)),
            "Box (corner=Point (x=1, y=2), colour=Colour RED (name=RED, value=red))",
        ),
        (
            httpx.Response(404, content=b"gone"),
            "Response 404 (body=gone, headers=headers (content-length=4))",
        ),
        ({10**5000}, "set[1] (<integer of 16,610 bits>)"),
        (np.arange(2000), f"int64[2000] {list(range(2000))}"),
        (np.full((2, 1), 0.1, np.float32), "float32[2, 1] [[0.1],\n [0.1]]"),
        (np.array(["a"]), "str[1] ['a']"),
        (
            (b"caf\xc3\xa9", b"\xff", "\ud800", ()),
            "tuple[4] (bytes café, bytes b'\\xff', \\ud800, ())",
        ),
        ('{"$": "\\u00e9"}', 'json (dict ($=é), {"$": "\\u00e9"})'),
        ({"password": "hunter2"}, "dict (password=[redacted])"),
        (OSError(2, "gone"), "FileNotFoundError (message=[Errno 2] gone, args=list[2] (2, gone))"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_is_shown_opened_up_and_whole(value, text):
    assert section(returning(value), "Output") == text


def test_json_that_is_nested_too_deeply_is_still_there_as_text():
    text = "[" * 600 + "]" * 600
    assert text in json.dumps(Viewer(log_of(returning(text))).data())


@pytest.mark.anyio
async def test_every_event_is_shown():
    async def chatter():
        for number in range(53):
            await mf.aemit(number)

    with mf.Tape(values=True) as tape:
        async with mf.astream(nn.Lambda(chatter)) as stream:
            assert len([event async for event in stream]) == 53
    assert section(tape, "Events") == f"53 in all ({', '.join(f'progress={n}' for n in range(53))})"


@pytest.mark.parametrize(
    "extra",
    [
        {"reasoning": "Hm."},
        {"reasoning_content": "Hm.", "thought_signature": "c2ln"},
        {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"reasoning_details": [{"summary": "Hm."}, {"type": "reasoning.encrypted", "data": "eA"}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}]},
        {"content_parts": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
        {"provider_specific_fields": {"reasoning_content": "Hm."}},
        {
            "response": {
                "parts": [
                    {"part_kind": "thinking", "content": "Hm."},
                    {"part_kind": "text", "content": "Yes."},
                ]
            }
        },
    ],
    ids=lambda extra: "+".join(extra),
)
def test_thinking_is_shown_once_whatever_its_form(extra):
    reply = Reply(message=Message(role="assistant", content="Yes.", extra=extra))
    assert re.match(
        r"assistant stop \(thinking \(Hm\.\), Yes\.(\)$|, extra)",
        section(returning(reply), "Output"),
    )


@pytest.mark.parametrize(
    ("messages", "text"),
    [
        ("Hi", "user (Hi)"),
        ([{"role": "tool", "tool_call_id": "c", "content": "3"}], "tool c (3)"),
        (
            [
                {
                    "role": "assistant",
                    "tool_calls": [{"id": "c", "function": {"name": "add", "arguments": "{a"}}],
                }
            ],
            "assistant (add c ({a))",
        ),
        ([{"role": "assistant", "refusal": "No."}], "assistant (refusal (text=No.))"),
        ([{"role": "user", "content": [{"type": "audio"}]}], "user (dict (type=audio))"),
        ([{"role": "user", "tool_calls": 1}, 2], "dict (role=user, tool_calls=1), 2"),
        (7, "7"),
    ],
)
def test_any_module_that_replies_is_shown_as_a_chat(messages, text):
    with mf.Tape(values=True) as tape:
        nn.Lambda(lambda _: Reply(message=Message(role="assistant")))(messages)
    assert section(tape, "Chat") == text


def test_a_page_grows_with_a_conversation_and_not_with_its_square():
    empty, half, whole = (len(page(log_of(conversation(turns)))) for turns in (0, 100, 200))
    assert whole - empty < 2.1 * (half - empty)


def test_a_lazy_viewer_leaves_out_what_is_large_until_it_is_asked():
    viewer = Viewer(log_of(support_chat()), lazy=True)
    nodes = viewer.data()["nodes"]
    cut = ",".join(number for number, node in nodes.items() if "cut" in node)
    asked = [{"whole": cut}, {"nodes": cut}, {"find": "RULE 199"}] * 4
    with ThreadPoolExecutor(4) as threads:
        whole, again, found, *_ = threads.map(viewer.answer, asked)
    for text in ("Rule 199", "data:image/png"):
        assert text not in json.dumps([nodes, again])
        assert text in json.dumps(whole)
    assert any(
        "Rule 199" in whole["nodes"].get(str(one), {}).get("text", "") for one in found["found"]
    )


def test_the_size_of_lazy_data_and_of_a_notebook_is_bounded():
    tape = returning([f"{n} " + "word " * 1000 for n in range(2000)])
    assert len(json.dumps(Viewer(log_of(tape), lazy=True).data())) < 220_000
    assert len(tape._repr_html_()) < 2_300_000


@pytest.mark.parametrize(
    "question",
    [
        {},
        {"other": "1"},
        {"find": ""},
        {"find": 1},
        {"nodes": "x"},
        {"nodes": "-1"},
        {"whole": "999"},
        {"whole": "9" * 5000},
        {"nodes": ",".join(["0"] * 201)},
    ],
)
def test_a_bad_question_is_refused(question):
    with pytest.raises(ArgumentError, match=r"Ask the viewer|has no values numbered"):
        Viewer(log_of(failed_run()), lazy=True).answer(question)


def test_it_opens_at_the_nearest_call_that_the_page_has():
    tape = failed_run()
    data = Viewer(log_of(tape), max_entries=2).data()
    assert (data["opening"], data["omitted"]) == (str(tape.entries[0].id), 2)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_released_tape_is_shown_undamaged(path):
    data = Viewer(log_of(mf.Tape.load(path))).data()
    assert b"damaged" not in json.dumps(data, ensure_ascii=False, allow_nan=False).encode()
