"""What a web client gets of an agent. All that it should not see says SECRET."""

from functools import partial

import httpx
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, ToolError
from msgflux.errors import ArgumentError, UsageError
from msgflux.models import Message, Reply, ToolCall
from msgflux.serve import EventStreamResponse
from msgflux.testing import ScriptedModel
from tests.support.web import events_in

pytestmark = pytest.mark.anyio

ANSWER = [("delta", "Basic."), ("result", "Basic.")]


async def sent(fn, *args, **options):
    transport = httpx.ASGITransport(EventStreamResponse(fn, *args, **options))
    async with httpx.AsyncClient(transport=transport) as client:
        return events_in((await client.get("http://app/")).text)


def using(tool, answer="Basic."):
    """An agent that calls its tool, and then answers."""
    call = ScriptedModel.tool_call("look_up", prompt="SECRET-argument")
    return Agent(ScriptedModel([call, answer]), tools={"look_up": tool})


def account(prompt: str) -> str:
    return "SECRET-result"


def refuse(prompt: str) -> str:
    raise ToolError("SECRET-error")


def ask_a_model(prompt: str) -> str:
    return ScriptedModel(["SECRET-text"])(prompt).message.text


def expert():
    return using(account, "SECRET-text")


class Desk(nn.Module):
    def __init__(self, agent):
        super().__init__()
        self.agent = agent

    async def aforward(self, prompt: str) -> str:
        return await self.agent.acall(prompt)


TOOLS = {
    "function": lambda: account,
    "failure": lambda: refuse,
    "model in a thread": lambda: ask_a_model,
    "agent": expert,
    "agent of an agent": lambda: using(expert(), "SECRET-summary"),
    "wrappers": lambda: nn.Retry(nn.Timeout(expert(), 60)),
    "race": lambda: nn.Race(expert()),
    "module": lambda: Desk(expert()),
    "silent model": lambda: Agent(
        lambda messages, **_: Reply(message=Message(role="assistant", content="SECRET-text"))
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("around", [lambda agent: agent, nn.Fallback, Desk])
async def test_only_the_answer_is_sent(tool, around):
    assert await sent(around(using(TOOLS[tool]())), "Which plan?") == ANSWER


async def test_the_text_that_makes_the_instructions_is_not_sent():
    assert await sent(Agent(ScriptedModel(["Basic."]), instructions=expert()), "Plan?") == ANSWER


@pytest.mark.parametrize("recorded", [[], ["inner_delta"]])
async def test_a_replay_of_a_module_that_holds_an_agent_sends_no_more(recorded):
    desk = Desk(using(expert()))
    desk.external = True
    pipeline = nn.Sequential(desk)
    with mf.Tape(values=True) as tape:
        events = await sent(pipeline, "Which plan?", events=recorded)
    assert events == [(name, "SECRET-text") for name in recorded] + ANSWER
    assert await sent(tape.areplay, pipeline) == ANSWER


async def test_the_applications_own_events_are_sent_from_inside_a_tool_too():
    def search(prompt: str) -> str:
        mf.emit("searching")
        mf.emit("search", type="tool_call")
        return "SECRET-result"

    events = await sent(using(using(search, "SECRET-text")), "Which plan?")
    assert events == [("progress", "searching"), ("tool_call", "search"), *ANSWER]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("tool_call", ["SECRET-argument", "SECRET-argument"]),
        ("tool_result", ["SECRET-result", "SECRET-text"]),
        ("inner_delta", ["SECRET-text"]),
    ],
)
async def test_each_kind_is_sent_if_asked_for(name, shown):
    *asked, delta, result = await sent(using(expert()), "Which plan?", events=[name])
    assert [delta, result] == ANSWER
    for (type, data), text in zip(asked, shown, strict=True):
        assert type == name
        assert text in str(data)


@pytest.mark.parametrize(
    ("events", "last"),
    [([], ("result", "Basic.")), (["inner_delta"], ("error", {"type": "ConnectionError"}))],
)
async def test_only_text_that_is_sent_stops_a_fallback(events, last):
    pipeline = nn.Fallback(using(expert(), ConnectionError()), Agent(ScriptedModel(["Basic."])))
    assert (await sent(pipeline, "Which plan?", events=events))[-1] == last


async def test_a_reader_in_the_process_still_gets_everything():
    async with mf.astream(using(expert()), "Which plan?") as stream:
        deltas = [event.data async for event in stream if event.type == "delta"]
    assert deltas == ["SECRET-text", "Basic."]


async def test_reasoning_is_not_sent_with_a_reply():
    extra = {"reasoning_content": "SECRET-thought", "refusal": "In part."}
    reply = Reply(message=Message(role="assistant", content="Basic.", extra=extra))
    model = ScriptedModel(lambda messages: reply)
    assert await sent(Agent(model), "Which plan?") == ANSWER
    assert "SECRET" not in str(await sent(nn.Map(nn.Parallel({"a": model})), ["Which plan?"]))
    _, (_, result) = await sent(partial(model.acall, "Which plan?"))
    assert result["message"]["content"] == "Basic."
    assert result["message"]["extra"] == {"refusal": "In part."}


CALL = ToolCall(id="1", name="look_up", extra={"thought": "SECRET-thought"})
MESSAGE = Message(role="assistant", tool_calls=(CALL,), extra={"reasoning": "SECRET-thought"})


@pytest.mark.parametrize("data", [Reply(message=MESSAGE), MESSAGE, {"history": [MESSAGE]}, CALL])
async def test_reasoning_is_not_sent_with_a_part_of_a_reply_or_in_an_event(data):
    async def answer():
        await mf.aemit(data)
        return data

    for _, shown in await sent(answer):
        assert "look_up" in str(shown)
        assert "SECRET" not in str(shown)
    assert "SECRET" in str(await sent(MESSAGE.model_dump))


async def test_an_agent_that_gives_up_sends_none_of_its_messages():
    agent = using(account)
    agent.max_turns = 1
    assert await sent(agent, "SECRET-prompt") == [("error", {"type": "BudgetError"})]


@pytest.mark.parametrize(
    ("events", "error", "told"),
    [
        ("tool_call", UsageError, "takes a list"),
        (True, UsageError, "takes a list"),
        (["tool_calls"], ArgumentError, "any of 'tool_call', 'tool_result', 'inner_delta'"),
        (["delta"], ArgumentError, "always sent"),
    ],
)
def test_bad_events_are_refused_at_once(events, error, told):
    with pytest.raises(error, match=told):
        EventStreamResponse(print, events=events)
