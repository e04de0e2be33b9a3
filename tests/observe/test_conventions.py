"""Spans and metrics as OpenTelemetry's HTTP and GenAI conventions have them."""

import json
from contextlib import nullcontext

import httpx
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult
from opentelemetry.trace import SpanKind, StatusCode

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import (
    Agent,
    ChatModel,
    EmbeddingModel,
    Message,
    ModelError,
    Reply,
    ToolCall,
    Usage,
    image_part,
    usage,
)
from msgflux.http import HTTP, StatusError, TransportError
from msgflux.observe import LoggingHooks, OpenTelemetryHooks
from msgflux.testing import ScriptedModel

URL = "http://127.0.0.1:9/v1"
KEY = "x7Gq2LmZ0aPw4Rt9"
ANSWER = {
    "model": "m-1",
    "choices": [{"message": {"role": "assistant", "content": "06:40"}, "finish_reason": "stop"}],
    "data": [{"embedding": [1.0]}],
    "usage": {"prompt_tokens": 100, "completion_tokens": 50},
}


def answering(status=200):
    return httpx.MockTransport(lambda request: httpx.Response(status, json=ANSWER))


def served(kind=ChatModel, status=200):
    return kind("m", base_url=URL, api_key="", transport=answering(status))


def add(a: int, b: int):
    return {"sum": a + b}


class Own(nn.Module):
    """A model that annotates nothing. It asks for a tool once, if it has one."""

    external = idempotent = True

    def forward(self, history, *, tools=(), output_schema=None):
        ask = ToolCall(id="1", name="add", arguments='{"a": 1, "b": 2}')
        calls = (ask,) if tools and len(history) == 1 else ()
        message = Message(role="assistant", content="3", tool_calls=calls)
        return Reply(message=message, usage=Usage(input_tokens=7, output_tokens=2))


class Stating(Own):
    def call_attributes(self, args, kwargs):
        return {"gen_ai.operation.name": "chat"}


class Annotating(Own):
    def forward(self, history, **options):
        mf.annotate(**{"gen_ai.operation.name": "chat"})
        return super().forward(history, **options)


class Gateway(nn.Module):
    """Repeats the figures of the model inside it."""

    def __init__(self):
        self.model = served()

    def forward(self, messages, **options):
        reply = self.model(messages, **options)
        mf.annotate(**{"gen_ai.usage.input_tokens": reply.usage.input_tokens})
        return reply


class Foreign(nn.Module):
    """Another library's agent, whose model is out of sight."""

    def forward(self, prompt: str):
        mf.annotate(**{"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 5})
        return Agent(served())(prompt)


class Watching(Sampler):
    """Notes what it is asked about, and hands back no attributes."""

    def __init__(self, decision=Decision.RECORD_AND_SAMPLE):
        self.decision, self.seen = decision, []

    def should_sample(self, context, trace_id, name, kind=None, attributes=None, *_, **__):
        self.seen.append((name, kind, dict(attributes)))
        return SamplingResult(self.decision)

    def get_description(self):
        return "watching"


@pytest.fixture
def reader():
    return InMemoryMetricReader()


@pytest.fixture
def spans_of(provider, exporter, reader):
    meters = MeterProvider([reader], shutdown_on_exit=False)

    def spans_of(run, *args, raises=None, **options):
        exporter.clear()
        hooks = OpenTelemetryHooks(provider, meter_provider=meters, **options)
        with mf.ExecutionContext(hooks=[hooks]), pytest.raises(raises) if raises else nullcontext():
            run(*args)
        return exporter.get_finished_spans()

    return spans_of


@pytest.fixture
def shown(spans_of):
    """Gives the input messages that a model's span shows."""

    def shown(messages, **options):
        [span] = spans_of(ScriptedModel(["ok"]), messages, values=True, **options)
        return json.loads(span.attributes["gen_ai.input.messages"])

    return shown


def metrics(reader):
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return {metric.name: metric for metric in scope.metrics}


def total(spans):
    return sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans)


def text(content):
    return {"type": "text", "content": content}


# The start of a span


@pytest.mark.parametrize(
    ("run", "name", "kind", "expected"),
    [
        (lambda: served()("Hi"), "chat m", "CLIENT", {"gen_ai.operation.name": "chat"}),
        (lambda: served(EmbeddingModel)("Hi"), "embeddings m", "CLIENT", {"server.port": 9}),
        (lambda: ScriptedModel(["a"])("Hi"), "chat scripted", "INTERNAL", {}),
        (lambda: Agent(Own(), name="a")("Hi"), "invoke_agent a", "INTERNAL", {}),
        (
            lambda: HTTP(URL, transport=answering())(url="/tides", method="get"),
            "GET",
            "CLIENT",
            {"http.request.method": "GET", "url.full": f"{URL}/tides", "server.port": 9},
        ),
    ],
)
def test_a_sampler_sees_a_call_for_what_it_is(provider, spans_of, run, name, kind, expected):
    provider.sampler = sampler = Watching()
    span = spans_of(run)[-1]
    assert sampler.seen[0][:2] == (span.name, span.kind) == (name, SpanKind[kind])
    assert expected.items() <= sampler.seen[0][2].items() <= dict(span.attributes).items()


def test_a_sampler_sees_tools_and_nothing_that_is_redacted(provider, spans_of):
    class Careless(Own):
        def call_attributes(self, args, kwargs):
            return {"api_key": KEY, "otel.name": f"ask password={KEY}"}

    provider.sampler = sampler = Watching()
    spans_of(Agent(Careless(), tools=[add]), "Hi")
    assert sampler.seen[2][0] == "execute_tool add"
    assert KEY not in repr(sampler.seen)


def test_a_kind_that_comes_late_is_ignored(spans_of):
    [span] = spans_of(nn.Lambda(lambda: mf.annotate(**{"otel.kind": "client"})))
    assert span.kind is SpanKind.INTERNAL
    assert "otel.kind" not in span.attributes


@pytest.mark.parametrize("state", [lambda kwargs: kwargs.pop("x") / 0, list, lambda _: {1: 2}])
def test_a_fault_in_call_attributes_changes_nothing(spans_of, caplog, state):
    class Faulty(nn.Module):
        def call_attributes(self, args, kwargs):
            return state(kwargs)

        def forward(self, x=0):
            return x

    assert (Faulty()(x=1), caplog.text) == (1, "")  # unwatched, it is not asked
    with mf.Tape(values=True) as tape:
        assert Faulty()(x=1) == 1
    assert tape.entries[0].attributes == {}
    assert "Faulty.call_attributes failed" in caplog.text


def test_a_replayed_call_keeps_its_name_and_kind(spans_of):
    pipeline = nn.Sequential(served())
    with mf.Tape(values=True) as tape:
        pipeline("When?")
    span, _ = spans_of(tape.replay, pipeline, values=True)
    assert (span.name, span.kind) == ("chat m", SpanKind.CLIENT)
    assert span.attributes["msgflux.replayed"]
    assert "06:40" in span.attributes["gen_ai.output.messages"]


# HTTP


@pytest.mark.parametrize(
    ("base", "url", "expected"),
    [
        (f"http://me:{KEY}@127.0.0.1:9/v1?token={KEY}", "/tides", f"{URL}/tides"),
        (URL, f"/tides?q={KEY}#{KEY}", f"{URL}/tides"),
        (URL, f"http://me:{KEY}@127.0.0.1:9/v1/tides?q={KEY}", f"{URL}/tides"),
        (f"{URL}/{KEY}", "/tides", f"{URL}/[redacted]/tides"),
        (URL, f"/reset/{KEY}/", f"{URL}/reset/[redacted]/"),
        (URL, "/token/my-own", f"{URL}/token/[redacted]"),
        (URL, "/users/17", f"{URL}/users/17"),
    ],
)
def test_a_request_shows_its_url_without_secrets(spans_of, base, url, expected):
    api = HTTP(base, transport=answering())
    with mf.Tape() as tape:
        [span] = spans_of(lambda: api("GET", url, params={"p": KEY}, headers={"X-Id": KEY}))
    assert (span.attributes["url.full"], span.status.status_code) == (expected, StatusCode.UNSET)
    assert KEY not in span.to_json() + repr(tape.entries[0].attributes)


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/users/ann@example.org/orders", "/users/[redacted]/orders"),
        ("/users/ann.lee", "/users/[redacted]"),
        ("/people/Ann", "/people/[redacted]"),
        ("/sms/2025550123", "/sms/[redacted]"),
        ("/born/1990-01-31", "/born/[redacted]"),
        ("/search/my%20illness", "/search/[redacted]"),
        ("/search/is-my-illness-catching", "/search/[redacted]"),
        ("/v1.0/_search", "/v1.0/_search"),
        ("/v1beta1/oauth2/order-lines/17/getUser/", "/v1beta1/oauth2/order-lines/17/getUser/"),
    ],
)
def test_without_values_a_span_shows_only_the_route(provider, spans_of, path, route):
    plain, hooked = HTTP(URL, transport=answering()), HTTP(URL, transport=answering())
    hooked.register_forward_pre_hook(lambda *_: None)
    provider.sampler = sampler = Watching()
    for api in plain, hooked:
        [span] = spans_of(api, "GET", path)
        assert span.attributes["url.full"] == URL + route
        assert (path in span.to_json() + repr(sampler.seen)) == (path == route)
    [span] = spans_of(plain, "GET", path, values=True)
    assert span.attributes["url.full"] == URL + path


def test_a_redactors_patterns_see_the_whole_path(spans_of):
    api, redact = HTTP(URL, transport=answering()), mf.Redactor(patterns=[r"patients/\w+/\d+"])
    [span] = spans_of(api, "GET", "/patients/smith/1234567", redact=redact)
    assert span.attributes["url.full"] == f"{URL}/[redacted]"


@pytest.mark.parametrize("url", ["/users/ann@example.org", "https://host?to=ann@example.org"])
def test_a_url_that_a_module_states_is_cut_to_its_route_too(spans_of, url):
    [span] = spans_of(nn.Lambda(lambda: mf.annotate(**{"url.full": url})))
    assert span.attributes["url.full"] in ("/users/[redacted]", "https://host[redacted]")


def test_the_url_is_the_one_that_a_hook_or_a_subclass_sends(provider, spans_of):
    class Tides(HTTP):
        async def aforward(self, user, port):
            return await super().aforward("GET", "/tides")

    hooked = HTTP(URL, transport=answering())
    hooked.register_forward_pre_hook(lambda *_: (("GET", "/tides"), {}))
    provider.sampler = sampler = Watching()
    for api, first in [(hooked, "POST"), (Tides(URL, transport=answering()), "private")]:
        [span] = spans_of(api, first, "private")
        assert (span.name, span.kind) == ("GET", SpanKind.CLIENT)
        assert span.attributes["url.full"] == f"{URL}/tides"
        assert "private" not in span.to_json() + repr(sampler.seen)


def test_an_unknown_method_is_no_name(spans_of):
    [span] = spans_of(HTTP(URL, transport=answering()), "PURGE", "/")
    assert (span.name, span.attributes["http.request.method"]) == ("HTTP", "_OTHER")
    assert span.attributes["http.request.method_original"] == "PURGE"


def test_a_failed_request_says_how(spans_of):
    def refuse(request):
        raise httpx.ConnectError("refused")

    [span] = spans_of(HTTP(URL, transport=answering(404)), "GET", "/", raises=StatusError)
    assert (span.status.status_code, span.status.description) == (StatusCode.ERROR, None)
    assert span.attributes["error.type"] == "404"
    api = HTTP(URL, transport=httpx.MockTransport(refuse))
    [span] = spans_of(api, "GET", "/", raises=TransportError)
    assert span.attributes["error.type"] == span.status.description


@pytest.mark.parametrize("args", [(), ("GET", 1), ("GET", "http://127.0.0.1:7/"), (f"/{KEY}", "")])
def test_bad_arguments_fail_the_request_alone(spans_of, caplog, args):
    [span] = spans_of(HTTP(URL, transport=answering()), *args, raises=(TypeError, ValueError))
    assert caplog.text == ""
    assert KEY not in span.to_json()


# Content


@pytest.mark.parametrize("model", [served, Stating, Annotating])
def test_messages_are_shown_only_with_values(spans_of, model):
    question = [Message(role="user", content="When?")]
    [span] = spans_of(model(), question, values=True)
    answer = text(model()(question).message.text)
    assert json.loads(span.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [text("When?")]}
    ]
    assert json.loads(span.attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [answer], "finish_reason": "stop"}
    ]
    [span] = spans_of(model(), question)
    assert not [name for name in span.attributes if name.endswith("messages")]
    assert "When?" not in span.to_json()


def test_a_tool_is_shown_in_its_span_and_in_the_messages(spans_of):
    model = ScriptedModel([ScriptedModel.tool_call("add", a=1, b=2), "3"])
    first, tool, second, _ = spans_of(Agent(model, tools=[add]), "Add.", values=True)
    ask = {"type": "tool_call", "id": "call_1", "name": "add", "arguments": {"a": 1, "b": 2}}
    result = {"type": "tool_call_response", "id": "call_1", "response": {"sum": 3}}
    assert json.loads(first.attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [ask], "finish_reason": "tool_call"}
    ]
    assert json.loads(second.attributes["gen_ai.input.messages"])[1:] == [
        {"role": "assistant", "parts": [ask]},
        {"role": "tool", "parts": [result]},
    ]
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"a": 1, "b": 2}
    assert json.loads(tool.attributes["gen_ai.tool.call.result"]) == {"sum": 3}


def test_what_a_provider_added_stays_out(spans_of):
    ask = ToolCall(id="1", name="add", extra={"thought": KEY})
    parts = [{"type": "thinking", "thinking": KEY}]
    message = Message(role="assistant", content=parts, tool_calls=(ask,), extra={"seal": KEY})
    as_dict = {"role": "assistant", "content": "Hm", "reasoning_details": [KEY]}
    [span] = spans_of(ScriptedModel([message]), [message, as_dict], values=True)
    assert KEY not in span.to_json()


def test_messages_are_redacted(shown):
    function = {"name": "open", "arguments": json.dumps({"pin": 1234, "door": "a"})}
    messages = [
        {"role": "user", "content": f"Call 555-0100, password={KEY}"},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": function}]},
    ]
    question, ask = shown(messages, redact=mf.Redactor(keys=["pin"], patterns=[r"555-\d+"]))
    assert question["parts"] == [text("Call [redacted], password=[redacted]")]
    assert ask["parts"][0]["arguments"] == {"pin": "[redacted]", "door": "a"}


@pytest.mark.parametrize("key", ["messages", "content"])
def test_a_redactor_can_name_the_messages_themselves(spans_of, key):
    [span] = spans_of(served(), "private", values=True, redact=mf.Redactor(keys=[key]))
    assert "private" not in span.to_json()


def test_images_are_only_named(shown):
    images = [image_part(b"\x89PNG" + bytes(10**6)), image_part(f"{URL}/a.png?grant={KEY}")]
    [message] = shown(Message(role="user", content=["What?", *images]))
    assert message["parts"] == [
        text("What?"),
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": ""},
        {"type": "uri", "modality": "image", "uri": f"{URL}/a.png"},
    ]


@pytest.mark.parametrize("content", ["", '"\n' * 20_000, ["a"] * 5_000], ids=["no", "long", "many"])
def test_a_long_history_keeps_its_ends(shown, content):
    filler = [Message(role="user", content=content)] * (5 if content else 5_000)
    ends = [Message(role="system", content="First"), Message(role="user", content="Last")]
    messages = shown([ends[0], *filler, ends[1]])
    assert (messages[0]["parts"], messages[-1]["parts"]) == ([text("First")], [text("Last")])
    assert messages[1]["parts"][0]["content"].endswith("more messages")
    assert len(json.dumps(messages)) < 45_000


@pytest.mark.parametrize(
    "arguments", ['{"a": NaN}', '{"a": "\\ud800"}', '{"a', "[" * 5_000], ids=len
)
def test_awkward_arguments_give_valid_json(spans_of, arguments):
    model = ScriptedModel([ToolCall(id="1", name="add", arguments=arguments)])
    [span] = spans_of(model, "Hi", values=True)
    json.loads(span.attributes["gen_ai.output.messages"].encode(), parse_constant=pytest.fail)


def test_an_iterator_of_messages_is_left_to_the_model(spans_of):
    model, message = ScriptedModel(["ok"]), Message(role="user", content="Hi")
    spans_of(model, iter([message]), values=True)
    assert model.requests[0]["messages"] == [message]


def test_a_subclass_with_other_arguments_shows_them_as_arguments(spans_of):
    class Tides(ScriptedModel):
        def forward(self, port):
            return super().forward(f"When is high tide in {port}?").message.text

    [span] = spans_of(Tides(["06:40"]), "Brest", values=True)
    assert "gen_ai.input.messages" not in span.attributes
    assert span.attributes["msgflux.arguments"] == '{"port": "Brest"}'
    assert span.attributes["msgflux.output"] == "06:40"


# Tokens and metrics


def test_cached_and_reasoning_tokens_are_on_the_models_span_alone(spans_of):
    used = Usage(input_tokens=100, output_tokens=50, cached_tokens=80, reasoning_tokens=40)
    reply = Reply(message=Message(role="assistant", content="ok"), usage=used)
    model, agent = spans_of(Agent(ScriptedModel([reply])), "Hi")
    assert model.attributes["gen_ai.usage.cache_read.input_tokens"] == 80
    assert model.attributes["gen_ai.usage.reasoning.output_tokens"] == 40
    assert "gen_ai.usage" not in agent.to_json()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Agent(served()), 100),
        (lambda: Agent(nn.Retry(served())), 100),
        (lambda: Agent(Own(), tools=[add]), 14),
        (lambda: Agent(nn.Retry(Stating())), 7),
        (lambda: Agent(Own(), tools={"add": lambda a, b: served()("Hi").message.text}), 114),
        (lambda: Agent(Gateway()), 100),
        (lambda: nn.Parallel(Gateway(), Agent(Own()), served(EmbeddingModel)), 207),
        (Foreign, 105),
    ],
)
def test_each_token_is_counted_once(spans_of, reader, make, expected):
    with mf.Tape() as tape:
        spans = spans_of(make(), "Hi")
    points = metrics(reader)["gen_ai.client.token.usage"].data.data_points
    measured = sum(one.sum for one in points if one.attributes["gen_ai.token.type"] == "input")
    assert total(spans) == measured == usage(tape).input_tokens == expected


@pytest.mark.parametrize("model", [served, Own])
def test_a_replay_uses_no_tokens(spans_of, reader, model):
    agent = Agent(model())
    with mf.Tape(values=True) as tape:
        agent("Hi")
    with mf.Tape() as again:
        assert total(spans_of(tape.replay, agent)) == 0
    assert usage(again) == Usage()
    assert list(metrics(reader)) == ["msgflux.call.duration"]


def test_a_replayed_tool_hides_no_tokens_of_a_live_model(spans_of):
    agent = Agent(Own(), tools=[add])
    with mf.Tape(values=True) as tape:
        agent("Hi")
    with mf.Tape() as again:
        spans = spans_of(lambda: tape.replay(agent, live=["*.model"]))
    assert [entry.replayed for entry in again.entries] == [False, False, True, False]
    assert total(spans) == usage(again).input_tokens == 14


def test_models_are_measured_whether_sampled_or_not(reader):
    spans = TracerProvider(Watching(Decision.DROP), shutdown_on_exit=False)
    meters = MeterProvider([reader], shutdown_on_exit=False)
    with mf.ExecutionContext(hooks=[OpenTelemetryHooks(spans, meter_provider=meters)]):
        Agent(served())("Hi")
        with pytest.raises(ModelError) as caught:
            served(status=400)("Hi")
    found = metrics(reader)
    tokens, seconds = found["gen_ai.client.token.usage"], found["gen_ai.client.operation.duration"]
    asked = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "server.address": "127.0.0.1",
        "server.port": 9,
    }
    answered = {**asked, "gen_ai.response.model": "m-1"}
    assert [(point.attributes, point.sum) for point in tokens.data.data_points] == [
        ({**answered, "gen_ai.token.type": "input"}, 100),
        ({**answered, "gen_ai.token.type": "output"}, 50),
    ]
    assert [point.attributes for point in seconds.data.data_points] == [
        answered,
        {**asked, "error.type": caught.type.__name__},
    ]
    assert (tokens.unit, seconds.unit) == ("{token}", "s")
    for metric, ends in [(tokens, (1, 4, 67_108_864)), (seconds, (0.01, 0.02, 81.92))]:
        first, second, *_, last = metric.data.data_points[0].explicit_bounds
        assert (first, second, last) == ends


def test_models_have_few_series(spans_of, reader):
    def run():
        for n in range(600):
            with mf.traced("ask"):
                mf.annotate(**{"gen_ai.operation.name": "chat", "gen_ai.request.model": f"m{n}"})

    spans_of(run)
    points = metrics(reader)["gen_ai.client.operation.duration"].data.data_points
    assert (len(points), points[-1].count) == (501, 100)
    assert points[-1].attributes == {"gen_ai.operation.name": "other"}


def test_a_redactor_can_hide_the_url_from_spans_tapes_and_logs(spans_of, caplog):
    api, redact = HTTP(URL, transport=answering()), mf.Redactor(keys=["url.full"])
    caplog.set_level("DEBUG", "msgflux")
    options = {"redact": redact, "values": True}
    with mf.register_global_hooks(LoggingHooks(**options)), mf.Tape(**options) as tape:
        [span] = spans_of(lambda: api("GET", "/users/ann@example.org"), redact=redact)
    [record] = [one for one in caplog.records if hasattr(one, "attributes")]
    for attributes in span.attributes, tape.entries[0].attributes, record.attributes:
        assert attributes["url.full"] == "[redacted]"


@pytest.mark.parametrize("values", [False, True])
def test_tapes_and_logs_show_a_requests_path_only_with_values(values, caplog):
    caplog.set_level("DEBUG", "msgflux")
    hooks = [LoggingHooks(values=values)]
    with mf.ExecutionContext(hooks=hooks), mf.Tape(values=values) as tape:
        HTTP(URL, transport=answering())("GET", "/users/ann")
    [record] = (one for one in caplog.records if one.name.startswith("msgflux"))
    assert ("url.full" in tape.entries[0].attributes, "url.full" in str(vars(record))) == (
        values,
    ) * 2
