"""A provider's own fields: how they are put together, and which go back to whom."""

import pytest

from msgflux import nn
from msgflux.agents import Agent, Conversation, Message, ToolCall
from tests.support.model_server import (
    DONE,
    ModelServer,
    call,
    chunk,
    listen,
    refuses,
    says,
    streams,
)

pytestmark = pytest.mark.anyio


def tide() -> str:
    """The next high tide."""
    return "06:40"


async def sent_back(provider, step, *, streamed=False):
    """The message that a step gives, and what the same server is then sent of it."""
    provider.script(step, "Good")
    model = provider.model()
    reply = (await listen(model, "When?"))[1] if streamed else await model.acall("When?")
    await model.acall([reply.message])
    return reply.message, provider.bodies[-1]["messages"][0]


def text(words=None, index=0, **fields):
    return {"type": "reasoning.text", "index": index, **fields} | ({"text": words} if words else {})


def summary(words):
    return {"type": "reasoning.summary", "index": 0, "summary": words}


def sealed(data):
    return {"type": "reasoning.encrypted", "index": 0, "data": data}


@pytest.mark.parametrize(
    ("fragments", "blocks"),
    [
        (
            [text("Look ", signature=""), text("up."), text(signature="s")],
            [text("Look up.", signature="s")],
        ),
        ([text("ha"), text("ha")], [text("haha")]),
        ([text("a"), text("b", 1), text("c")], [text("ac"), text("b", 1)]),
        ([text("a", id="x"), text("b", id="y")], [text("a", id="x"), text("b", id="y")]),
        (
            [text("a", None), text(None, None, signature="s"), text("b", None)],
            [text("a", None, signature="s"), text("b", None)],
        ),
        (
            [summary("a"), summary("b"), sealed("x"), sealed("y"), summary("c")],
            [summary("ab"), sealed("x"), sealed("y"), summary("c")],
        ),
        (["a", "b"], ["a", "b"]),
    ],
    ids=["signed", "equal pieces", "two indices", "two ids", "no index", "kinds", "no blocks"],
)
@pytest.mark.parametrize("field", ["reasoning_details", "thinking_blocks"])
async def test_streamed_reasoning_goes_back_in_whole_blocks(provider, field, fragments, blocks):
    chunks = [chunk(**{field: [one]}) for one in fragments]
    provider.script(streams(*chunks, chunk("tool_calls", tool_calls=[call("tide")]), DONE), "Soon")
    await listen(Agent(provider.model(), tools=[tide]), "When?")
    assert provider.bodies[1]["messages"][1][field] == blocks


async def test_the_blocks_of_a_whole_answer_stay_as_they_are(provider):
    blocks = [summary("a"), summary("b")]
    _, sent = await sent_back(provider, says("Soon", reasoning_details=blocks))
    assert sent["reasoning_details"] == blocks


@pytest.mark.parametrize("streamed", [False, True])
async def test_what_only_an_answer_may_hold_is_kept_but_not_sent(provider, streamed):
    only_read = {
        "annotations": [{"type": "url_citation"}],
        "executed_tools": [{"index": 0, "output": "06:40"}],
        "channel": "final",
        "token_id": 7,
        "audio": {"id": "a1", "data": "UklG", "transcript": "Soon"},
    }
    wanted = {"reasoning": "Hm", "reasoning_content": "", "extra_content": {"google": {"a": 1}}}
    step = says("Soon", **only_read, **wanted)
    message, sent = await sent_back(provider, step, streamed=streamed)
    assert message.extra == {**only_read, **wanted, "msgflux_source": provider.base_url}
    assert sent == {"role": "assistant", "content": "Soon", **wanted, "audio": {"id": "a1"}}


async def test_empty_placeholders_are_not_sent(provider):
    blanks = {"refusal": "", "audio": {"id": ""}, "function_call": {"name": ""}}
    padded = {**call("tide"), "custom": {"name": "", "input": ""}}
    _, sent = await sent_back(provider, says(calls=[padded], **blanks))
    assert sent == {"role": "assistant", "content": None, "tool_calls": [call("tide")]}


def thinking(words):
    return {"type": "thinking", "thinking": [{"type": "text", "text": words}]}


@pytest.mark.parametrize("streamed", [False, True])
async def test_thinking_parts_go_back_in_the_content(provider, streamed):
    answer, source = {"type": "text", "text": "4"}, {"type": "reference", "reference_ids": [1]}
    pieces = [[thinking("Two and ")], [thinking("two.")], "4", [source]]
    step = says([thinking("Two and two."), answer, source])
    if streamed:
        step = streams(*(chunk(content=one) for one in pieces), chunk("stop"), DONE)
    message, sent = await sent_back(provider, step, streamed=streamed)
    assert message.content == "4"
    assert message.extra["content_parts"] == [thinking("Two and two."), source]
    assert sent == {"role": "assistant", "content": [thinking("Two and two."), answer]}


async def test_thinking_is_no_part_of_the_text_even_where_it_has_a_field_of_that_name(provider):
    thought = {"type": "reasoning", "text": "Hm"}
    message, sent = await sent_back(provider, says([thought], calls=[call("tide")]))
    assert (message.text, sent["content"]) == ("", [thought])


async def test_a_fallback_model_is_not_sent_another_servers_fields(provider):
    signed = {**call("tide"), "extra_content": {"google": {"thought_signature": "c2ln"}}}
    provider.script(says([thinking("Hm")], calls=[signed], reasoning_content="Hm"), refuses(503))
    with ModelServer() as other:
        other.script("At 06:40.")
        models = nn.Fallback(provider.model(max_retries=0), other.model())
        assert await Agent(models, tools=[tide]).acall("When?") == "At 06:40."
    plain = {"role": "assistant", "content": None, "tool_calls": [call("tide")]}
    assert other.bodies[0]["messages"][1] == plain
    assert provider.bodies[1]["messages"][1]["tool_calls"] == [signed]


async def test_a_stored_conversation_remembers_whose_fields_it_has(provider):
    provider.script(says("Soon", reasoning_content="Hm"), "Yes")
    conversation = Conversation()
    await Agent(provider.model()).acall("When?", conversation=conversation)
    stored = Conversation.model_validate_json(conversation.model_dump_json())
    await provider.model(base_url=provider.base_url + "/").acall(stored.messages)
    sent = provider.bodies[1]["messages"][1]
    assert sent == {"role": "assistant", "content": "Soon", "reasoning_content": "Hm"}


async def test_a_users_own_fields_are_always_sent(provider):
    provider.script("Good")
    own = {"annotations": [1], "label": ""}
    made = ToolCall(id="call_tide", name="tide", extra={"label": ""})
    await provider.model().acall(Message(role="assistant", tool_calls=[made], extra=own))
    assert provider.bodies[0]["messages"] == [
        {"role": "assistant", "content": None, "tool_calls": [call("tide") | {"label": ""}], **own}
    ]


async def test_a_message_without_fields_has_no_source(provider):
    message, _ = await sent_back(provider, "Soon")
    assert message == Message(role="assistant", content="Soon")
