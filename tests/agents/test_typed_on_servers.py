"""Typed output, with and without tools, on servers that treat a response format differently."""

import pytest
from pydantic import BaseModel

import msgflux as mf
from msgflux.agents import Agent, Conversation, ModelError, OutputError, Usage, usage
from tests.support.model_server import call, chunk, listen, refuses, says, streams

pytestmark = pytest.mark.anyio


class Forecast(BaseModel):
    swell_metres: float


def tide(port: str) -> str:
    return "06:40"


JSON, EXPECTED = '{"swell_metres": 2}', Forecast(swell_metres=2)
ASKS, ANSWERS = call("tide", port="Brest"), call("final_answer", JSON)


def names(body):
    return [tool["function"]["name"] for tool in body["tools"]]


@pytest.mark.parametrize(
    "first",
    [
        [],
        [{"role": "system", "content": "Be brief."}],
        [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}],
    ],
)
async def test_the_schema_is_told_in_the_one_system_message(provider, first):
    provider.script(JSON)
    messages = [*first, {"role": "user", "content": "Swell?"}]
    await provider.model().acall(messages, output_schema=Forecast.model_json_schema())
    system, _ = provider.bodies[0]["messages"]
    assert "swell_metres" in str(system)
    assert ("Be brief." in str(system)) == bool(first)
    assert "swell_metres" not in str(messages)
    assert provider.bodies[0]["response_format"]["type"] == "json_schema"


async def test_a_response_format_that_is_refused_is_left_out(provider):
    provider.script(refuses(400, "This type is unavailable."), JSON)
    assert await Agent(provider.model(), output_type=Forecast).acall("Swell?") == EXPECTED
    assert ["response_format" in body for body in provider.bodies] == [True, False]


async def test_another_refusal_is_still_raised(provider):
    provider.otherwise = refuses(400, "No such temperature.")
    with pytest.raises(ModelError, match="No such temperature"):
        await Agent(provider.model(), output_type=Forecast).acall("Swell?")


async def test_the_response_format_can_be_left_out_from_the_start(provider):
    provider.script(JSON)
    model = provider.model(extra_body={"response_format": None})
    assert await Agent(model, output_type=Forecast).acall("Swell?") == EXPECTED
    assert "response_format" not in provider.bodies[0]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("last", [says(calls=[ANSWERS]), says(JSON)], ids=["call", "text"])
async def test_beside_tools_the_answer_is_one_more_and_no_format_is_sent(provider, last, streamed):
    provider.script(says(calls=[ASKS]), last)
    model = provider.model(extra_body={"response_format": {"type": "json_object"}})
    agent = Agent(model, tools=[tide], output_type=Forecast)
    conversation = Conversation()
    if streamed:
        deltas, output = await listen(agent, "Swell?", conversation=conversation)
        assert "".join(deltas) == JSON
    else:
        output = await agent.acall("Swell?", conversation=conversation)
    assert output == EXPECTED
    assert [one.text for one in conversation.messages] == ["Swell?", "", "06:40", JSON]
    assert not conversation.messages[-1].tool_calls
    for body in provider.bodies:
        assert names(body) == ["tide", "final_answer"]
        assert not body.keys() & {"response_format", "tool_choice"}


@pytest.mark.parametrize("finish", ["stop", "length"])
async def test_after_prose_the_format_is_enforced_and_both_requests_are_counted(provider, finish):
    provider.script(says("About two metres.", finish=finish), JSON)
    agent = Agent(provider.model(), tools=[tide], output_type=Forecast, max_turns=1)
    with mf.Tape() as tape:
        assert await agent.acall("Swell?") == EXPECTED
    second = provider.bodies[1]
    assert second.keys() & {"tools", "response_format"} == {"response_format"}
    assert second["messages"][-2]["content"] == "About two metres."
    assert usage(tape) == Usage(input_tokens=20, output_tokens=10)


async def test_where_that_is_refused_too_the_agent_repairs(provider):
    provider.script("About two metres.", *[refuses(400, "This history needs tools.")] * 2, JSON)
    assert await Agent(provider.model(), tools=[tide], output_type=Forecast).acall("?") == EXPECTED
    assert "not valid JSON" in provider.bodies[3]["messages"][-1]["content"]


async def test_an_answer_beside_other_calls_waits_for_their_results(provider):
    early = {**call("final_answer", swell_metres=9), "extra_content": {"signature": "sealed"}}
    provider.script(says(calls=[early, ASKS]), says(calls=[ANSWERS]))
    assert await Agent(provider.model(), tools=[tide], output_type=Forecast).acall("?") == EXPECTED
    (sent,) = provider.bodies[1]["messages"][-2]["tool_calls"]
    assert sent == {**ASKS, "extra_content": {"signature": "sealed"}}


@pytest.mark.parametrize("text", ['{"swell', "<think>Well", ""])
async def test_a_cut_off_answer_or_thought_is_not_asked_for_again(provider, text):
    provider.script(says(text, finish="length"))
    with pytest.raises(OutputError, match="cut off"):
        await Agent(provider.model(), tools=[tide], output_type=Forecast).acall("Swell?")
    assert len(provider.bodies) == 1


async def test_an_answer_that_is_cut_off_in_its_call_raises(provider):
    provider.script(says(calls=[call("final_answer", '{"swell')], finish="length"))
    with pytest.raises(OutputError, match="cut off") as caught:
        await Agent(provider.model(), tools=[tide], output_type=Forecast).acall("Swell?")
    assert caught.value.partial == '{"swell'


async def test_a_tool_may_have_the_answers_name(provider):
    provider.script(
        says(calls=[call("final_answer", port="Brest")]), says(calls=[call("final_answer_", JSON)])
    )
    agent = Agent(provider.model(), tools={"final_answer": tide}, output_type=Forecast)
    assert await agent.acall("Swell?") == EXPECTED
    assert provider.bodies[1]["messages"][-1]["content"] == "06:40"


async def test_the_prose_is_counted_also_if_the_second_request_breaks(provider):
    counts = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}
    provider.script(says("Two metres.", usage=(100, 50)), streams(chunk(content="{"), counts))
    agent = Agent(provider.model(), tools=[tide], output_type=Forecast)
    with mf.Tape() as tape, pytest.raises(ModelError):
        await listen(agent, "Swell?")
    assert usage(tape) == Usage(input_tokens=103, output_tokens=51)
