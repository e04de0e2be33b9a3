import copy
import logging
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, BudgetError, Message, OutputError, Reply, ToolError, Usage, usage
from msgflux.errors import ArgumentError, CheckError, TapeError, UsageError
from msgflux.observe import FlightRecorder, LoggingHooks, OpenTelemetryHooks
from msgflux.testing import ScriptedModel

call = ScriptedModel.tool_call


class Draft(BaseModel):
    text: str
    stars: int = 3
    note: str | None = "none"


class Tree(BaseModel):
    children: list["Tree"] = []


class Own(nn.Module):
    """A user's model, which neither emits nor annotates."""

    def __init__(self, text="Hello there."):
        self.text = text

    def forward(self, messages, *, tools=(), output_schema=None):
        message = Message(role="assistant", content=self.text)
        return Reply(message=message, usage=Usage(input_tokens=100, output_tokens=10))


def add(a: int, b: int) -> int:
    return a + b


async def streamed(agent):
    async with mf.astream(agent, "Go.") as stream:
        events = [event async for event in stream]
    return events, stream.result


@pytest.mark.anyio
async def test_plain_async_and_streamed_runs_ask_the_same():
    script = [call("add", a=1, b=2), "It is 3."]
    agents = [Agent(ScriptedModel(script), tools=[add]) for _ in range(4)]
    assert await nn.Lambda(agents[0].__call__).acall("Go.") == "It is 3."
    assert await agents[1].acall("Go.") == "It is 3."
    for step in agents[2], lambda prompt: agents[3](prompt):
        events, result = await streamed(step)
        assert result == "It is 3."
        assert [event.type for event in events] == ["tool_call", "tool_result", *["delta"] * 3]
        assert (events[0].data.name, events[1].data.text) == ("add", "3")
        assert events[0].data.id == events[1].data.tool_call_id
        assert "".join(event.data for event in events[2:]) == result
    assert all(agent.model.requests == agents[0].model.requests for agent in agents)


@pytest.mark.anyio
async def test_a_model_that_emits_nothing_still_gives_the_listener_its_text():
    events, _ = await streamed(Agent(Own()))
    assert [(event.type, event.data) for event in events] == [("delta", "Hello there.")]


@pytest.mark.anyio
async def test_invalid_text_that_was_never_streamed_does_not_commit_a_fallback():
    agents = (Agent(Own(text), output_type=int) for text in ("no", '{"value": 1}'))
    events, result = await streamed(nn.Fallback(*agents))
    assert ([event.data for event in events], result) == (['{"value": 1}'], 1)


def test_a_fallback_is_a_model():
    assert Agent(nn.Fallback(ScriptedModel([OSError()]), Own()))("Go.") == "Hello there."


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [
        (Draft, {"text": "a", "stars": None, "note": None}, Draft(text="a", note=None)),
        (Draft, '```json\n{"text": "a"}\n```\n', Draft(text="a")),
        (Tree, {"children": [{"children": None}]}, Tree(children=[Tree()])),
        (list[Draft], {"value": [{"text": "a", "stars": None}]}, [Draft(text="a")]),
        (Draft | None, {"value": None}, None),
        (dict[str, int], {"value": {"a": 1}}, {"a": 1}),
        (Literal["yes", "no"], {"value": "no"}, "no"),
        (bool, {"value": False}, False),
    ],
)
def test_output_is_typed_and_its_schema_is_an_object(kind, reply, expected):
    model = ScriptedModel([reply])
    assert Agent(model, output_type=kind)("Go.") == expected
    schema = model.requests[0]["output_schema"]
    assert schema["type"] == "object"
    assert "$ref" not in schema


def test_invalid_output_goes_back_with_its_fault():
    model = ScriptedModel(["Sure!", {"stars": 1}, {"text": "a"}])
    assert Agent(model, output_type=Draft)("Go.") == Draft(text="a")
    assert "not valid JSON" in model.requests[1]["messages"][-1].text
    assert "text: Field required" in model.requests[2]["messages"][-1].text


def test_repairs_are_bounded_and_the_error_survives_pickle():
    with pytest.raises(OutputError, match="max_repairs=1: not valid JSON") as caught:
        Agent(Own("no"), output_type=Draft, max_repairs=1)("Go.")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error)) == (OutputError, str(caught.value))
    assert [message.role for message in error.messages] == ["user", "assistant"] * 2
    assert error.usage == Usage(input_tokens=200, output_tokens=20)


def test_the_budget_of_tokens_stops_a_run():
    assert Agent(Own(), max_total_tokens=110)("Go.") == "Hello there."
    with pytest.raises(BudgetError, match=r"220 tokens.*max_total_tokens=219") as caught:
        Agent(Own(), output_type=int, max_total_tokens=219)("Go.")
    assert caught.value.usage.total_tokens == 220


async def later():
    return "Later."


@pytest.mark.parametrize(
    ("instructions", "expected"),
    [(lambda: "Now.", "Now."), (later, "Later."), (lambda prompt: f"On {prompt}", "On Go.")],
)
def test_instructions_may_be_a_function(instructions, expected):
    agent = Agent(ScriptedModel(lambda messages: messages[0].text), instructions=instructions)
    assert agent("Go.") == expected


def test_a_prompt_may_have_parts():
    model, image = ScriptedModel(["A cat."]), {"type": "image_url", "image_url": {"url": "data:,"}}
    Agent(model)(["What?", image])
    assert model.requests[0]["messages"][0].content == [{"type": "text", "text": "What?"}, image]


def team():
    script = [[call("add", a=1, b=2), call("expert", prompt="Well?")], {"text": "a"}]
    tools = [add, Agent(Own(), name="expert")]
    return Agent(ScriptedModel(script), tools=tools, output_type=Draft, name="lead")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_an_agent_survives_copying(clone):
    agent = team()
    assert clone(agent)("Go.") == Draft(text="a")
    assert agent.model.requests == []


def test_a_stored_run_replays_with_no_model_and_no_tool(tmp_path):
    with mf.Tape(values=True) as tape:
        team()("Go.")
    tape.save(tmp_path / "run.jsonl")
    agent = team()
    agent.tools["add"].register_forward_pre_hook(lambda *_: pytest.fail("the tool ran"))
    assert mf.Tape.load(tmp_path / "run.jsonl").replay(agent) == Draft(text="a")
    assert agent.model.requests == []


def test_usage_counts_every_model_once_from_a_tape_without_values(tmp_path):
    with mf.Tape() as tape:
        team()("Go.")  # 1 + 6 in and 2 + 2 out, and the expert's 100 and 10
        ScriptedModel(["a b"])([Message(role="user", content="c")])
        with mf.traced("gateway"):  # which repeats the figures of the model inside it
            Agent(nn.Retry(ScriptedModel(["d"])))("e")
            mf.annotate(**{"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 1})
    tape.save(tmp_path / "run.jsonl")
    expected = Usage(input_tokens=7 + 100 + 1 + 1, output_tokens=4 + 10 + 2 + 1)
    assert usage(tape) == usage(mf.Tape.load(tmp_path / "run.jsonl")) == expected


def test_usage_counts_a_stored_tape_of_version_1_once():
    tape = mf.Tape.load(Path(__file__).parents[1] / "samples" / "tape-v1-flows.jsonl")
    assert sum("gen_ai.usage.input_tokens" in entry.attributes for entry in tape.entries) == 2
    assert usage(tape) == Usage(input_tokens=1, output_tokens=1)


def test_usage_counts_a_failed_run_and_refuses_a_tape_with_gaps():
    with mf.Tape() as tape, mf.Tape(max_entries=1) as short, pytest.raises(OutputError):
        Agent(Own(), output_type=int)("Go.")
    assert usage(tape).total_tokens == 330
    with pytest.raises(TapeError, match="max_entries"):
        usage(short)


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def spans(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return OpenTelemetryHooks(provider)


def test_spans_follow_the_genai_conventions(spans, exporter):
    with mf.ExecutionContext(hooks=[spans]):
        team()("Go.")
    found = {span.name: span for span in exporter.get_finished_spans()}
    for child, parent in [
        ("chat scripted", "invoke_agent lead"),
        ("execute_tool add", "invoke_agent lead"),
        ("execute_tool expert", "invoke_agent lead"),
        ("invoke_agent expert", "execute_tool expert"),
    ]:
        assert found[child].parent.span_id == found[parent].context.span_id
        assert found[child].attributes["gen_ai.operation.name"] == child.split()[0]
    assert found["execute_tool add"].attributes["gen_ai.tool.name"] == "add"
    assert found["execute_tool add"].attributes["gen_ai.tool.call.id"] == "call_1"
    assert found["invoke_agent lead"].attributes["gen_ai.agent.name"] == "lead"
    tokens = [
        (span.name, span.attributes["gen_ai.usage.input_tokens"])
        for span in exporter.get_finished_spans()
        if "gen_ai.usage.input_tokens" in span.attributes
    ]
    assert tokens == [("chat scripted", 1), ("Own", 100), ("chat scripted", 6)]


@pytest.mark.parametrize("values", [False, True])
def test_content_stays_out_of_logs_spans_and_recordings(values, spans, exporter, caplog, tmp_path):
    places = ["instructions", "prompt", "argument", "result", "failure", "reply"]
    marker = {place: f"MARK-{place}" for place in places}

    def look(query: str):
        return marker["result"]

    def fail():
        raise ToolError(marker["failure"])

    model = ScriptedModel([[call("look", query=marker["argument"]), call("fail")], marker["reply"]])
    agent = Agent(
        model,
        instructions=marker["instructions"],
        tools=[look, fail],
        output_type=int,
        max_repairs=0,
    )
    caplog.set_level(logging.DEBUG)
    recorder = FlightRecorder(tmp_path, values=values)
    with mf.ExecutionContext(hooks=[spans, LoggingHooks(), recorder]), pytest.raises(OutputError):
        agent(marker["prompt"])
    recorder.flush()

    logs = repr([(record.getMessage(), vars(record)) for record in caplog.records])
    traces = "".join(span.to_json() for span in exporter.get_finished_spans())
    (tape,) = mf.observe.find_tapes(tmp_path)
    tape.save(tmp_path / "plain.txt")
    stored = (tmp_path / "plain.txt").read_text()
    assert all("tools.look" in text for text in (logs, traces, stored))
    assert "MARK" not in logs + traces
    assert [text in stored for text in marker.values()] == [values] * len(places)


@pytest.mark.parametrize(
    ("run", "error", "match"),
    [
        (lambda: Agent("gpt"), UsageError, "ChatModel"),
        (lambda: Agent(Own(), max_turns=0), ArgumentError, "max_turns"),
        (lambda: Agent(Own(), instructions=["a"]), UsageError, "text or a function"),
        (lambda: Agent(Own(), instructions=lambda: 1)("Go."), UsageError, "Return text"),
        (lambda: Agent(Own(), output_type=Own), UsageError, "no JSON schema for output_type"),
        (lambda: Agent(Own())(None), UsageError, "A prompt is text"),
        (lambda: Agent(Own())([{"role": "user"}]), UsageError, "conversation="),
        (lambda: Agent(lambda messages, **_: "hi")("Go."), UsageError, "str, not a Reply"),
        (lambda: Agent(ScriptedModel([]))("Go."), CheckError, "no reply for call 1"),
        (lambda: ScriptedModel("Hello."), UsageError, "a list of replies"),
    ],
)
def test_a_mistake_is_named(run, error, match):
    with pytest.raises(error, match=match):
        run()


def test_importing_the_fakes_stays_cheap():
    code = "import sys, msgflux.testing; assert not {'pydantic', 'httpx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
