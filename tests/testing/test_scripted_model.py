import pytest

import msgflux as mf
import msgflux.testing
from msgflux.agents import Message, Reply, ToolCall, Usage, usage
from msgflux.errors import ArgumentError, CheckError, UsageError
from msgflux.testing import ScriptedModel
from tests.support.model_server import call, listen

HELLO = Message(role="user", content="Hello there")


@pytest.mark.parametrize(
    "messages",
    ["Hello there", HELLO, [HELLO], [{"role": "user", "content": "Hello there"}]],
    ids=["text", "one message", "messages", "dicts"],
)
def test_it_takes_messages_in_every_form_that_a_chat_model_does(messages):
    model = ScriptedModel(["Hi."])
    assert model(messages).usage == Usage(input_tokens=2, output_tokens=1)
    assert model.requests == [{"messages": [HELLO], "tools": (), "output_schema": None}]


def test_tool_calls_in_dicts_are_read_and_new_ones_are_numbered_after_them():
    model = ScriptedModel([[ScriptedModel.tool_call("add", a=2)]])
    reply = model(
        [
            {"role": "assistant", "tool_calls": [call("add", a=1)], "name": "sums"},
            {"role": "tool", "content": "1", "tool_call_id": "call_add"},
        ]
    )
    asked = ToolCall(id="call_add", name="add", arguments='{"a": 1}')
    assert model.requests[0]["messages"] == [
        Message(role="assistant", tool_calls=(asked,), extra={"name": "sums"}),
        Message(role="tool", content="1", tool_call_id="call_add"),
    ]
    assert reply.message.tool_calls == (ToolCall(id="call_2", name="add", arguments='{"a":2}'),)
    assert reply.finish_reason == "tool_calls"


def test_each_kind_of_reply_comes_in_turn_until_the_script_runs_out():
    said = Message(role="assistant", content="As it is")
    whole = Reply(message=said, finish_reason="length")
    model = ScriptedModel([{"a": 1}, said, whole, lambda seen: seen[0].text, KeyError("down")])
    assert model("Go").message.text == '{"a": 1}'
    assert model("Go").message == said
    assert model("Go") == whole
    assert model("Echo").message.text == "Echo"
    with pytest.raises(KeyError, match="down"):
        model("Go")
    with pytest.raises(CheckError, match="no reply for call 6: its script holds 5"):
        model("Go")


@pytest.mark.anyio
async def test_a_function_answers_every_call_word_by_word():
    async def shout(messages):
        return messages[-1].text.upper()

    model = ScriptedModel(shout)
    with mf.Tape() as tape:
        assert (await listen(model, "a b"))[0] == ["A", " B"]
        assert (await listen(model, "c"))[0] == ["C"]
    assert usage(tape) == Usage(input_tokens=3, output_tokens=3)


def test_bad_scripts_and_messages_are_refused():
    with pytest.raises(UsageError, match="list of replies or a function, not str"):
        ScriptedModel("Hello.")
    with pytest.raises(ArgumentError, match="at least one message"):
        ScriptedModel(["Hi."])([])
    with pytest.raises(UsageError, match="not this str"):
        ScriptedModel(["Hi."])(["Hello"])
    with pytest.raises(AttributeError, match="no attribute 'Scripted'"):
        msgflux.testing.Scripted  # noqa: B018
