"""An agent's tools are effects, and its model's replies stand."""

import asyncio
import logging
import threading
import time

import httpx
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, ChatModel, ToolDenied, ToolError, usage
from msgflux.errors import EffectError, ReplayMismatch
from msgflux.observe import LoggingHooks
from msgflux.testing import ScriptedModel

call = ScriptedModel.tool_call
REFUND, LOOK = call("refund", order="A7"), call("look", order="A7")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def tools(paid):
    def refund(order: str) -> str:
        paid.append(order)
        return "refunded"

    def look(order: str) -> str:
        return "delivered"

    return [refund, look]


@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: nn.Timeout(f, 5), lambda f: nn.Retry(nn.Limit(nn.Lambda(f), 1))]
)
def test_a_function_tool_is_answered_inside_any_wrappers(record, tools, paid, wrap):
    def agent():
        return Agent(ScriptedModel([REFUND, "Refunded."]), tools=[wrap(tools[0])])

    assert record(agent(), "Refund A7").replay(agent()) == "Refunded."
    assert paid == ["A7"]


def test_a_retry_around_an_agent_does_not_pay_again(tools, paid):
    agent = Agent(ScriptedModel([REFUND, ConnectionError(), REFUND, "done"]), tools=tools)
    with pytest.raises(ConnectionError, match=r"refund at 'tools.refund' had its effect"):
        nn.Retry(agent, backoff=0)("Refund A7")
    assert paid == ["A7"]


def test_a_read_only_tool_keeps_its_retries(tools):
    look = nn.Lambda(tools[1], external=True, idempotent=True)
    agent = Agent(ScriptedModel([LOOK, ConnectionError(), LOOK, "done"]), tools=[look])
    assert nn.Retry(agent, backoff=0)("Where is A7?") == "done"


@pytest.mark.parametrize(
    "wrap", [lambda model: model, lambda model: nn.Fallback(nn.Retry(model, 1))]
)
def test_replies_stand_though_the_instructions_have_changed(record, tools, paid, wrap):
    def careful(messages):  # looks first, and asks for nothing twice
        asked = [one.name for message in messages for one in message.tool_calls]
        return LOOK if "look" not in asked else REFUND if "refund" not in asked else "done"

    old = Agent(wrap(ScriptedModel([REFUND, ConnectionError()])), instructions="v1", tools=tools)
    tape = record(old, "Refund A7", fails=ConnectionError)
    for _ in range(2):
        new = Agent(wrap(ScriptedModel(careful)), instructions="v2", tools=tools)
        assert tape.resume(new) == "done"
    assert paid == ["A7"]


def test_a_renamed_tool_does_not_pay_again(record, tools, paid):
    old = Agent(ScriptedModel([REFUND, ConnectionError()]), tools=tools)
    tape = record(old, "Refund A7", fails=ConnectionError)
    new = Agent(ScriptedModel([call("repay", order="A7"), "done"]), tools={"repay": tools[0]})
    with pytest.raises(ReplayMismatch, match="passed by that of refund"):
        tape.resume(new)
    assert paid == ["A7"]


def test_a_tool_call_matches_in_another_turn(record, tools, paid):
    tape = record(Agent(ScriptedModel([REFUND, LOOK, "done"]), tools=tools), "Refund A7")
    new = Agent(ScriptedModel([LOOK, REFUND, "also done"]), tools=tools)
    assert (tape.replay(new, live=[new.model]), paid) == ("also done", ["A7"])


def test_a_tools_error_stands(record, tools, paid):
    def to_card(order: str) -> str:
        if down:
            raise ToolError("The card network is down.")
        paid.append("card")

    down, script = [True], [call("to_card", order="A7"), REFUND, ConnectionError()]
    old = Agent(ScriptedModel(script), tools=[to_card, *tools])
    tape = record(old, "Refund A7", fails=ConnectionError)
    down.clear()
    assert tape.resume(Agent(ScriptedModel(["done"]), tools=[to_card, *tools])) == "done"
    assert paid == ["A7"]


def test_a_tool_that_was_cut_off_by_its_sibling_is_in_doubt(record, tools, paid):
    def email(text: str) -> str:
        sent.append(text)
        started.set()
        time.sleep(0.1)

    async def gate(tool, args, kwargs):
        await asyncio.to_thread(started.wait, 5)
        raise ConnectionError

    sent, started = [], threading.Event()
    agent = Agent(
        ScriptedModel([[call("email", text="hi"), REFUND], "done"]), tools=[email, *tools]
    )
    with agent.tools["refund"].register_forward_pre_hook(gate):
        tape = record(agent, "Refund A7", fails=ConnectionError)
    with pytest.raises(ReplayMismatch, match=r"'tools.email' is in doubt"):
        tape.resume(agent)
    assert tape.resume(agent, stubs={"tools.email": lambda text: "sent"}) == "done"
    assert (sent, paid) == (["hi"], ["A7"])


def test_a_replay_notices_another_model_but_not_another_address(record):
    answer = {"choices": [{"message": {"content": "Paris."}, "finish_reason": "stop"}]}
    mock = httpx.MockTransport(lambda request: httpx.Response(200, json=answer))

    def agent(name, port=9, **settings):
        url = f"http://127.0.0.1:{port}/v1"
        return Agent(ChatModel(name, base_url=url, api_key="", transport=mock, **settings))

    tape = record(agent("big"), "Capital of France?")
    assert tape.replay(agent("big", 10, timeout=1)) == "Paris."
    for other, setting in ((agent("small"), "model"), (agent("big", temperature=1), "temperature")):
        with pytest.raises(ReplayMismatch, match=f"other settings.*{setting}"):
            tape.replay(other)


def test_a_replay_stops_if_the_hook_that_denied_a_tool_is_gone(record, tools, paid):
    def gate(tool, args, kwargs):
        raise ToolDenied("Needs a manager.")

    agent = Agent(ScriptedModel([REFUND, lambda messages: messages[-1].text]), tools=tools)
    with agent.tools["refund"].register_forward_pre_hook(gate):
        tape = record(agent, "Refund A7")
        assert "denied" in tape.replay(agent)
    with pytest.raises(ReplayMismatch, match=r"no longer has the hook .*gate"):
        tape.replay(agent)
    assert paid == []


def test_observers_can_tell_an_answered_call_from_a_real_one(record, tools, caplog):
    old = Agent(ScriptedModel([REFUND, ConnectionError()]), tools=tools)
    tape = record(old, "Refund A7", fails=ConnectionError)
    caplog.set_level(logging.DEBUG, "msgflux.calls")
    with mf.ExecutionContext(hooks=[LoggingHooks()]), mf.Tape() as again:
        tape.resume(Agent(ScriptedModel(["done"]), tools=tools))
    assert [entry.replayed for entry in again.entries] == [False, True, True, False]
    assert [hasattr(line, "replayed") for line in caplog.records] == [True, True, False, False]
    assert (caplog.text.count("(replayed)"), str(again).count("replayed")) == (2, 2)
    assert usage(again).output_tokens == 1


def test_two_agents_in_a_race_do_not_both_call_one_function(tools, paid):
    both = threading.Barrier(2)

    def script(messages):
        if len(messages) > 1:
            return "done"
        both.wait(10)
        return REFUND

    agents = [Agent(ScriptedModel(script), tools=tools) for _ in range(2)]
    for agent in agents:  # so that neither wins before the other has asked
        agent.register_forward_hook(lambda *_: asyncio.sleep(0.3))
    with pytest.raises(EffectError, match="two branches"):
        nn.Race(*agents)("Refund A7")
    assert paid == ["A7"]
