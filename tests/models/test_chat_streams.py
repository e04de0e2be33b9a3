"""Streamed replies, in the forms that servers really give them."""

import json
import threading

import pytest

import msgflux as mf
from msgflux.agents import ModelError, Usage
from tests.support import until
from tests.support.model_server import DONE, answers, chunk, event, listen, streams

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("bytewise", [False, True])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_any_framing(provider, newline, bytewise):
    parts = [
        b"\xef\xbb\xbf" + event(chunk(content="a😀", reasoning="ha", channel="final")),
        b": keep-alive\n\n",
        {"choices": []},
        chunk(content="\u2028b\x85", reasoning="ha", channel="final"),
        b'id: 1\ndata:{"choices":\ndata: [{"delta": {"content": "c"}}]}\n\n',
        chunk("stop"),
        {"usage": {"prompt_tokens": 3, "completion_tokens": 4}},
        DONE,
    ]
    provider.script(streams(b"".join(map(event, parts)).replace(b"\n", newline), bytewise=bytewise))
    deltas, reply = await listen(provider.model(), "Hi")
    assert deltas == ["a😀", "\u2028b\x85", "c"]
    assert reply.message.text == "".join(deltas)
    assert reply.message.extra == {
        "reasoning": "haha",
        "channel": "final",
        "msgflux_source": provider.base_url,
    }
    assert reply.usage == Usage(input_tokens=3, output_tokens=4)


@pytest.mark.parametrize(
    ("ending", "cut", "told"),
    [
        ([], False, "without a finish reason"),
        ([b'data: {"choi'], False, "without a finish reason"),
        ([], True, "no whole, valid answer"),
        ([{"error": {"message": "Overloaded", "code": 503}}], False, "Overloaded"),
        ([b"event: error\ndata: Overloaded\n\n"], False, "Overloaded"),
        ([b'error: {"message": "Overloaded"}\n\n'], False, "Overloaded"),
        ([chunk("error"), DONE], False, "finish reason 'error'"),
        ([b"data: <b>\n\n"], False, "not JSON"),
    ],
)
async def test_a_broken_stream_carries_its_output_and_is_not_retried(provider, ending, cut, told):
    provider.script(streams(chunk(content="Half"), *ending, cut=cut), "Again")
    with pytest.raises(ModelError, match=told) as caught:
        await listen(provider.model(), "Hi", heard=(heard := []))
    assert (heard, caught.value.partial.message.text) == (["Half"], "Half")
    assert len(provider.requests) == 1


async def test_a_stream_that_breaks_before_any_text_is_retried(provider):
    provider.script(streams(chunk(tool_calls=[part("f", "{", id="a")]), cut=True), "Again")
    deltas, reply = await listen(provider.model(), "Hi")
    assert (deltas, reply.message.tool_calls) == (["Again"], ())


async def test_a_finished_reply_survives_the_loss_of_its_usage(provider):
    provider.script(streams(chunk("stop", content="All"), cut=True))
    assert (await listen(provider.model(), "Hi"))[1].message.text == "All"


def part(name, arguments, **keys):
    return {**keys, "function": {"name": name, "arguments": arguments}}


def calls(first, more, second, rest):
    f, g = part("f", '{"x"', **first), part("g", '{"y"', **second)
    return [f, part(None, ":1}", **more), g, part(None, ":2}", **rest)]


A, B = {"id": "a"}, {"id": "b"}
ZERO, ONE = {"index": 0}, {"index": 1}


@pytest.mark.parametrize(
    "fragments",
    [
        calls(A, {}, B, {}),
        calls(ZERO, ZERO, ONE, ONE),
        calls(A | ZERO, {"id": ""} | ZERO, B | ONE, {"id": ""} | ONE),
        calls(A | ZERO, ZERO, B | ZERO, ZERO),
        calls(A | ZERO, A | ZERO, A | ONE, A | ONE),
        calls({}, {}, {}, {}),
        [calls(A | ZERO, ZERO, B | ONE, ONE)[i] for i in (0, 2, 1, 3)],
        [calls(A, A, B, B)[i] for i in (0, 2, 1, 3)],
    ],
    ids=["no index", "no id", "empty id", "same index", "same id", "neither", "mixed", "mixed ids"],
)
async def test_tool_calls_are_put_together(provider, fragments):
    provider.script(streams(*(chunk(tool_calls=[one]) for one in fragments), chunk("stop"), DONE))
    made = (await listen(provider.model(), "Hi"))[1].message.tool_calls
    assert [(one.name, one.arguments) for one in made] == [("f", '{"x":1}'), ("g", '{"y":2}')]
    assert len({one.id for one in made} - {""}) == 2


async def test_a_server_that_does_not_stream_gives_one_delta(provider):
    provider.script(answers({"choices": [{"message": {"content": "All at once"}}]}))
    assert (await listen(provider.model(), "Hi"))[0] == ["All at once"]


async def test_streams_reuse_their_connection(provider):
    provider.otherwise = "Hello"
    model = provider.model()
    for _ in range(3):
        await listen(model, "Hi")
    assert provider.accepted == 1


async def test_leaving_a_stream_closes_the_connection(provider):
    left = threading.Event()
    provider.script(streams(chunk(content="One"), lambda: left.wait(20), chunk("stop"), DONE))
    model = provider.model()
    async with mf.astream(model, "Hi") as stream:
        assert (await anext(stream)).data == "One"
    left.set()
    await until(lambda: not provider.connections)


async def test_a_providers_own_fields_are_put_together_by_their_kind(provider):
    first = {"notes": [1], "audio": {"id": "a", "data": "x"}, "step": 1, "mixed": "a"}
    second = {"notes": [2], "audio": {"id": "a", "data": "y"}, "step": 2, "mixed": 0}
    provider.script(streams(chunk(**first), chunk("stop", **second), DONE))
    _, reply = await listen(provider.model(), "Hi")
    whole = {"notes": [1, 2], "audio": {"id": "a", "data": "xy"}, "step": 2, "mixed": 0}
    assert reply.message.extra == {**whole, "msgflux_source": provider.base_url}


async def test_content_may_come_as_parts(provider):
    parts = [{"type": "text", "text": "a"}, {"type": "thinking"}, {"type": "text", "text": "b"}]
    provider.script(streams(chunk("stop", content=parts), DONE))
    assert (await listen(provider.model(), "Hi"))[0] == ["ab"]


async def test_a_name_may_be_repeated_or_come_alone_and_other_fields_go_with_it(provider):
    fragments = [{"name": "f", "seal": "s"}, {"name": "f", "arguments": '{"a":'}]
    fragments.append({"name": "f", "arguments": "1}"})
    chunks = [chunk(tool_calls=[{"index": 0, "function": one}]) for one in fragments]
    provider.script(streams(*chunks, chunk("stop"), DONE))
    [call] = (await listen(provider.model(), "Hi"))[1].message.tool_calls
    assert (call.name, call.arguments) == ("f", '{"a":1}')
    assert call.extra == {"function": {"seal": "s"}}


@pytest.mark.parametrize("size", [1, 2, 5])
async def test_calls_that_only_repeat_their_name_are_told_apart(provider, size):
    first, second = json.dumps({"a": {"b": '}"{\\', "c": "\\"}, "d": "}"}), '{"e": 1}'
    pieces = [text[at : at + size] for text in (first, second) for at in range(0, len(text), size)]
    parts = [chunk(tool_calls=[{"function": {"name": "f", "arguments": one}}]) for one in pieces]
    provider.script(streams(*parts, chunk("stop"), DONE))
    _, reply = await listen(provider.model(), "Hi")
    assert [one.arguments for one in reply.message.tool_calls] == [first, second]


async def test_a_tools_name_cannot_grow_without_end(provider):
    provider.script(
        streams(
            *[chunk(tool_calls=[{"function": {"name": "ab"}}, {"function": {"name": "c"}}])] * 400
        )
    )
    with pytest.raises(ModelError, match="name has over 1,024 characters"):
        await listen(provider.model(), "Hi")
