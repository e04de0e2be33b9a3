"""An agent and a ChatModel together, against a scripted server on loopback."""

from __future__ import annotations

import enum
import pickle
import threading

import anyio
import jsonschema
import pytest
from pydantic import BaseModel

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, BudgetError, Conversation, OutputError, Usage, usage
from tests.support.model_server import call, says

pytestmark = pytest.mark.anyio


@pytest.fixture
def model(provider):
    return provider.model()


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
async def test_tools_run_after_text_and_under_the_finish_reason_stop(provider, agent, text, finish):
    provider.script(says(text, calls=[call("add", a=1, b=2)], finish=finish), says("Three."))
    with mf.Tape() as tape:
        assert await agent.acall("Go.") == "Three."
    _, request, result = provider.bodies[-1]["messages"]
    assert (request.get("content") or None) == text
    assert result == {"role": "tool", "tool_call_id": "call_add", "content": "3"}
    assert usage(tape) == Usage(input_tokens=20, output_tokens=10)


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
    provider, agent, ran, name, arguments, finish, fault, echoed
):
    provider.script(says(calls=[call(name, arguments)], finish=finish), says("Sorry."))
    assert await agent.acall("Go.") == "Sorry."
    _, request, result = provider.bodies[-1]["messages"]
    assert ran == []
    assert fault in result["content"]
    assert request["tool_calls"][0]["function"]["arguments"] == echoed


@pytest.mark.parametrize(("value", "text"), [(0, "0"), (False, "false"), ("", ""), (None, "null")])
async def test_a_falsy_result_reaches_the_model(provider, model, value, text):
    provider.script(says(calls=[call("get")]), says("Done."))
    await Agent(model, tools={"get": lambda: value}).acall("Go.")
    assert provider.bodies[-1]["messages"][-1]["content"] == text


async def test_a_cancelled_run_leaves_the_conversation_unchanged_and_usable(provider, model):
    first_ended = anyio.Event()

    async def first():
        first_ended.set()

    async def second():
        await first_ended.wait()
        scope.cancel()
        await anyio.sleep_forever()

    provider.script(says("Hi."), says(calls=[call("first"), call("second")]), says("Yes."))
    agent, conversation = Agent(model, tools=[first, second]), Conversation()
    await agent.acall("Hello.", conversation=conversation)
    before = conversation.to_json()
    with anyio.CancelScope() as scope:
        await agent.acall("Go.", conversation=conversation)
    assert scope.cancelled_caught
    assert conversation.to_json() == before
    assert await agent.acall("There?", conversation=conversation) == "Yes."
    assert [one["content"] for one in provider.bodies[-1]["messages"]] == [
        "Hello.",
        "Hi.",
        "There?",
    ]


async def test_fields_that_the_provider_added_come_back_after_storage(provider, agent):
    signed = {**call("add", a=1), "extra_content": {"google": {"thought_signature": "s"}}}
    details = [{"type": "reasoning.encrypted", "data": "x"}]
    provider.script(says(calls=[signed], reasoning_details=details), says("One."), says("Bye."))
    conversation = Conversation()
    await agent.acall("Go.", conversation=conversation)
    await agent.acall("Thanks.", conversation=Conversation.from_json(conversation.to_json()))
    for index in 1, 2:
        request = provider.bodies[index]["messages"][1]
        assert (request["tool_calls"], request["reasoning_details"]) == ([signed], details)


async def test_a_model_that_calls_tools_forever_stops_at_max_turns(provider, agent, ran):
    provider.otherwise = says(calls=[call("add", a=1)])
    with pytest.raises(BudgetError, match="max_turns=3") as caught:
        await agent.acall("Go.")
    error = pickle.loads(pickle.dumps(caught.value))
    assert [one.role for one in error.messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert error.usage == Usage(input_tokens=30, output_tokens=15)
    assert (len(provider.requests), len(ran)) == (3, 2)


@pytest.mark.parametrize("reply", [says(None, refusal="No."), says("", finish="content_filter")])
async def test_a_refusal_is_not_an_empty_answer(provider, agent, reply):
    provider.script(reply)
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


async def test_a_strict_schema_is_valid_and_nulls_become_defaults(provider):
    arguments = {"items": [{"name": "tea", "size": None}], "copies": None}
    provider.script(says(calls=[call("order", **arguments)]), says("Done."))
    model = provider.model(strict=True)
    await Agent(model, tools=[order]).acall("Go.")
    function = provider.bodies[-1]["tools"][0]["function"]
    schema = function["parameters"]
    assert function["strict"] is True
    whole = {"items": [{"name": "tea", "size": "large"}], "copies": 2}
    jsonschema.validate(whole, schema, jsonschema.Draft202012Validator)
    for part in schema, schema["$defs"]["Item"]:
        assert (part["required"], part["additionalProperties"]) == ([*part["properties"]], False)
    assert provider.bodies[-1]["messages"][-1]["content"] == '[[{"name":"tea","size":"small"}],1]'


async def test_one_agent_keeps_fifty_interleaved_conversations_apart(provider, model):
    everyone = threading.Barrier(50, timeout=60)

    def echo(text: str):
        everyone.wait()
        return text

    def script(exchange):
        last = exchange.json["messages"][-1]
        asks = says(calls=[call("echo", text=last["content"])])
        (says(last["content"]) if last["role"] == "tool" else asks)(exchange)

    async def chat(number):
        conversation = Conversation()
        for _ in range(2):
            assert await agent.acall(f"#{number}", conversation=conversation) == f"#{number}"
        return [message.text for message in conversation.messages]

    provider.otherwise = script
    agent = Agent(model, tools=[echo])
    histories = await nn.Map(chat, 50).acall(range(50))
    assert histories == [[f"#{n}", "", f"#{n}", f"#{n}"] * 2 for n in range(50)]
    said = [{one.get("content") for one in body["messages"]} for body in provider.bodies]
    assert [len(texts - {None, ""}) for texts in said] == [1] * 200
