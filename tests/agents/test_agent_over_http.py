"""An agent and a ChatModel together, against a scripted server on loopback."""

from __future__ import annotations

import enum
import json
import pickle
import threading

import anyio
import jsonschema
import pytest
from pydantic import BaseModel

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, BudgetError, ChatModel, Conversation, OutputError, Usage, usage
from tests.support.completions import ask, play, says, sent

pytestmark = pytest.mark.anyio


@pytest.fixture
def model(server):
    return ChatModel("m", base_url=server.url, api_key="unused")


@pytest.fixture
def ran():
    return []


@pytest.fixture
def agent(model, ran):
    def add(a: int, b: int = 0):
        ran.append((a, b))
        return a + b

    return Agent(model, tools=[add], max_turns=3)


@pytest.mark.parametrize(("text", "finish"), [("Let me see.", "tool_calls"), (None, "stop")])
async def test_tools_run_after_text_and_under_the_finish_reason_stop(server, agent, text, finish):
    play(server, says(text, ask("add", '{"a": 1, "b": 2}'), finish=finish), says("Three."))
    with mf.Tape() as tape:
        assert await agent.acall("Go.") == "Three."
    _, request, result = sent(server)["messages"]
    assert (request.get("content") or None) == text
    assert result == {"role": "tool", "tool_call_id": "c1", "content": "3"}
    assert usage(tape) == Usage(input_tokens=20, output_tokens=4)


@pytest.mark.parametrize(
    ("name", "arguments", "finish", "fault", "echoed"),
    [
        ("sub", '{"a": 1}', "tool_calls", "unknown tool 'sub'. The tools are: add", '{"a": 1}'),
        ("add", '{"a": "x"}', "tool_calls", "a: Input should be a valid integer", '{"a": "x"}'),
        ("add", "", "tool_calls", "a: Field required", "{}"),
        ("add", "{a: 1}", "tool_calls", "not valid JSON", "{}"),
        ("add", "[1]", "tool_calls", "not a JSON object", "{}"),
        ("add", '{"a": 1, "b": 2', "length", "cut off", "{}"),
        ("add", '{"a": 1}', "length", "cut off", "{}"),
    ],
)
async def test_a_bad_call_goes_back_and_does_not_run(
    server, agent, ran, name, arguments, finish, fault, echoed
):
    play(server, says(None, ask(name, arguments), finish=finish), says("Sorry."))
    assert await agent.acall("Go.") == "Sorry."
    _, request, result = sent(server)["messages"]
    assert ran == []
    assert fault in result["content"]
    assert request["tool_calls"][0]["function"]["arguments"] == echoed


@pytest.mark.parametrize(("value", "text"), [(0, "0"), (False, "false"), ("", ""), (None, "null")])
async def test_a_falsy_result_reaches_the_model(server, model, value, text):
    play(server, says(None, ask("get")), says("Done."))
    await Agent(model, tools={"get": lambda: value}).acall("Go.")
    assert sent(server)["messages"][-1]["content"] == text


async def test_a_cancelled_run_leaves_the_conversation_unchanged_and_usable(server, model):
    first_ended = anyio.Event()

    async def first():
        first_ended.set()

    async def second():
        await first_ended.wait()
        scope.cancel()
        await anyio.sleep_forever()

    play(server, says("Hi."), says(None, ask("first"), ask("second", id="c2")), says("Yes."))
    agent, conversation = Agent(model, tools=[first, second]), Conversation()
    await agent.acall("Hello.", conversation=conversation)
    before = conversation.to_json()
    with anyio.CancelScope() as scope:
        await agent.acall("Go.", conversation=conversation)
    assert scope.cancelled_caught
    assert conversation.to_json() == before
    assert await agent.acall("There?", conversation=conversation) == "Yes."
    assert [one["content"] for one in sent(server)["messages"]] == ["Hello.", "Hi.", "There?"]


async def test_fields_that_the_provider_added_come_back_after_storage(server, agent):
    signed = {**ask("add", '{"a": 1}'), "extra_content": {"google": {"thought_signature": "s"}}}
    details = [{"type": "reasoning.encrypted", "data": "x"}]
    play(server, says(None, signed, reasoning_details=details), says("One."), says("Bye."))
    conversation = Conversation()
    await agent.acall("Go.", conversation=conversation)
    await agent.acall("Thanks.", conversation=Conversation.from_json(conversation.to_json()))
    for index in 1, 2:
        request = sent(server, index)["messages"][1]
        assert (request["tool_calls"], request["reasoning_details"]) == ([signed], details)


async def test_a_model_that_calls_tools_forever_stops_at_max_turns(server, agent, ran):
    play(server, lambda body: says(None, ask("add", '{"a": 1}')))
    with pytest.raises(BudgetError, match="max_turns=3") as caught:
        await agent.acall("Go.")
    error = pickle.loads(pickle.dumps(caught.value))
    assert [one.role for one in error.messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert error.usage == Usage(input_tokens=30, output_tokens=6)
    assert (len(server.requests), len(ran)) == (3, 2)


@pytest.mark.parametrize("reply", [says(None, refusal="No."), says("", finish="content_filter")])
async def test_a_refusal_is_not_an_empty_answer(server, agent, reply):
    play(server, reply)
    with pytest.raises(OutputError, match="declined to answer"):
        await agent.acall("Go.")


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Item(BaseModel):
    name: str
    size: Size = Size.SMALL


def order(items: list[Item], copies: int = 1):
    return [items, copies]


async def test_a_strict_schema_is_valid_and_nulls_become_defaults(server):
    arguments = {"items": [{"name": "tea", "size": None}], "copies": None}
    play(server, says(None, ask("order", json.dumps(arguments))), says("Done."))
    model = ChatModel("m", base_url=server.url, api_key="unused", strict=True)
    await Agent(model, tools=[order]).acall("Go.")
    function = sent(server)["tools"][0]["function"]
    schema = function["parameters"]
    assert function["strict"] is True
    whole = {"items": [{"name": "tea", "size": "large"}], "copies": 2}
    jsonschema.validate(whole, schema, jsonschema.Draft202012Validator)
    for part in schema, schema["$defs"]["Item"]:
        assert (part["required"], part["additionalProperties"]) == ([*part["properties"]], False)
    assert sent(server)["messages"][-1]["content"] == '[[{"name":"tea","size":"small"}],1]'


async def test_one_agent_keeps_fifty_interleaved_conversations_apart(server, model):
    everyone = threading.Barrier(50, timeout=60)

    def echo(text: str):
        everyone.wait()
        return text

    def script(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return says(last["content"])
        return says(None, ask("echo", json.dumps({"text": last["content"]})))

    async def chat(number):
        conversation = Conversation()
        for _ in range(2):
            assert await agent.acall(f"#{number}", conversation=conversation) == f"#{number}"
        return [message.text for message in conversation.messages]

    play(server, script)
    agent = Agent(model, tools=[echo])
    histories = await nn.Map(chat, 50).acall(range(50))
    assert histories == [[f"#{n}", "", f"#{n}", f"#{n}"] * 2 for n in range(50)]
    for index in range(200):
        assert (
            len({one.get("content") for one in sent(server, index)["messages"]} - {None, ""}) == 1
        )
