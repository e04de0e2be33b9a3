import contextvars
import socket
import subprocess
import sys
import threading

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import msgflux as mf
import msgflux.nn as nn
from msgflux.http import HTTP
from msgflux.observe import OpenTelemetryHooks


def observed(provider, **options):
    return mf.ExecutionContext(hooks=[OpenTelemetryHooks(provider, **options)])


@pytest.fixture
def received(server, provider, monkeypatch):
    """Gives the spans that have reached a collector over OTLP/HTTP."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server.handler = lambda exchange: exchange.reply(b"")
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{server.url}/v1/traces")))

    def received():
        assert provider.force_flush()
        bodies = [body for _, path, _, body in server.requests if path == "/v1/traces"]
        return [
            span
            for request in map(ExportTraceServiceRequest.FromString, bodies)
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    yield received
    provider.shutdown()


@pytest.mark.anyio
async def test_spans_have_the_right_parents_across_tasks_and_threads(provider, received):
    tracer = provider.get_tracer("user")

    def in_thread(n):
        tracer.start_span(f"sync {n}").end()

    async def in_task(n):
        await anyio.lowlevel.checkpoint()
        tracer.start_span(f"async {n}").end()

    async def request(n):
        with tracer.start_as_current_span(f"host {n}") as host:
            await pipeline.acall(n)
            assert trace.get_current_span() is host

    pipeline = nn.Parallel(in_thread, in_task)
    with observed(provider):
        async with anyio.create_task_group() as tasks:
            for n in range(10):
                tasks.start_soon(request, n)
    spans = {span.span_id: span for span in received()}

    def lineage(span):
        if not span.parent_span_id:
            return [span.name]
        assert spans[span.parent_span_id].trace_id == span.trace_id
        return [*lineage(spans[span.parent_span_id]), span.name]

    lineages = list(map(lineage, spans.values()))
    assert len(lineages) == 60
    for n in range(10):
        assert [f"host {n}", "Parallel", "in_thread", f"sync {n}"] in lineages
        assert [f"host {n}", "Parallel", "in_task", f"async {n}"] in lineages


@pytest.mark.anyio
async def test_http_requests_carry_their_span(provider, exporter, server):
    api = HTTP(server.url)
    with observed(provider):
        await api.acall("GET", "/")
    await api.aclose()
    [span] = exporter.get_finished_spans()
    ids = f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-"
    assert server.requests[0][2]["traceparent"].startswith(ids)
    assert span.attributes["http.response.status_code"] == 200


@pytest.mark.parametrize("kind", ["client", "CLIENT", trace.SpanKind.CLIENT])
def test_attributes_set_the_name_and_kind(provider, received, kind):
    class Step(nn.Module):
        def call_attributes(self, args, kwargs):
            return {"otel.name": "chat", "otel.kind": kind}

        def forward(self):
            mf.annotate(**{"otel.name": "chat small", "tokens": 7})

    with observed(provider):
        Step()()
    [span] = received()
    assert (span.name, span.kind) == ("chat small", span.SPAN_KIND_CLIENT)
    attributes = {pair.key: pair.value for pair in span.attributes}
    assert attributes["tokens"].int_value == 7
    assert not {"otel.name", "otel.kind"} & set(attributes)


@pytest.mark.anyio
async def test_a_failure_is_an_error_and_a_cancellation_is_not(provider, exporter):
    with observed(provider), pytest.raises(TimeoutError):
        await nn.Timeout(anyio.sleep, 0.01).acall(60)
    step, timeout = exporter.get_finished_spans()
    assert step.attributes["msgflux.status"] == "cancelled"
    assert (step.status.status_code, step.events) == (trace.StatusCode.UNSET, ())
    assert timeout.status.status_code is trace.StatusCode.ERROR
    assert timeout.attributes["error.type"] == "DeadlineError"
    assert timeout.events[0].attributes["exception.type"] == "DeadlineError"


def test_awkward_values_give_valid_attributes(provider, received, caplog):
    awkward = {
        "none": None,
        "nested": {"a": [1, {"b": None}]},
        "mixed": [1, "a", True],
        "words": ("a", "b"),
        "huge": 2**80,
        "surrogate\ud800": "\ud800",
        "": [],
    }
    with observed(provider, values=True), mf.traced("step\ud800", list(range(200_000))) as call:
        mf.annotate(**awkward, **{f"n{n}": n for n in range(200)})
        call.output = "x" * 2**20
    [span] = received()
    values = {pair.key: pair.value for pair in span.attributes}
    assert values["none"].string_value == "null"
    assert values["nested"].string_value == '{"a": [1, {"b": null}]}'
    assert values["mixed"].string_value == '[1, "a", true]'
    assert len(values["words"].array_value.values) == 2
    assert values["msgflux.output"].string_value.endswith("x… (1,048,576 characters)")
    assert values["msgflux.arguments"].string_value.endswith('…"}')
    assert values["…"].string_value == "159 more"
    assert span.ByteSize() < 12_000
    assert (span.dropped_attributes_count, caplog.records) == (0, [])


def test_the_histogram_has_few_series(provider):
    reader = InMemoryMetricReader()
    meters = MeterProvider([reader], shutdown_on_exit=False)
    with observed(provider, meter_provider=meters):
        for n in range(700):
            with mf.ExecutionContext(metadata={"id": n}), mf.traced("step"), mf.traced(f"n{n}"):
                mf.annotate(user=n)
    [metric] = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert (metric.name, metric.unit) == ("msgflux.call.duration", "s")
    points = {point.attributes["msgflux.path"]: point for point in metric.data.data_points}
    assert (len(points), points["step"].count, points["other"].count) == (501, 700, 201)
    assert set(points["step"].attributes) == {"msgflux.name", "msgflux.path", "msgflux.status"}
    assert points["step"].explicit_bounds[0] == 0.0001


def test_a_replayed_call_is_marked_and_not_timed(provider, received):
    pipeline = nn.Sequential(nn.Lambda(abs, external=True))
    with mf.Tape(values=True) as tape:
        pipeline(-1)
    reader = InMemoryMetricReader()
    with observed(provider, meter_provider=MeterProvider([reader], shutdown_on_exit=False)):
        tape.replay(pipeline)
    marked = [any(one.key == "msgflux.replayed" for one in span.attributes) for span in received()]
    assert marked == [True, False]
    [metric] = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert [point.attributes["msgflux.name"] for point in metric.data.data_points] == ["Sequential"]


def test_a_collector_that_hangs_holds_up_no_call(provider, received, server):
    reached, release = threading.Event(), threading.Event()

    def hang(exchange):
        reached.set()
        release.wait()
        exchange.reply(b"")

    server.handler = hang
    step = nn.Lambda(abs)
    try:
        with observed(provider):
            for n in range(512):  # a full batch
                step(n)
            assert reached.wait(20)
            assert step(-1) == 1
    finally:
        release.set()
    assert len(received()) == 513


def test_a_dead_collector_fails_no_call_and_the_loss_is_logged(provider, monkeypatch, caplog):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        exporter = OTLPSpanExporter(f"http://127.0.0.1:{dead.getsockname()[1]}", timeout=0.2)
        provider.add_span_processor(BatchSpanProcessor(exporter))
        with observed(provider):
            assert nn.Lambda(abs)(-1) == 1
            provider.force_flush()
            assert nn.Lambda(abs)(-2) == 2
        provider.shutdown()
    assert {record.name.partition(".")[0] for record in caplog.records} == {"opentelemetry"}


def test_an_abandoned_coroutine_ends_its_span_quietly(provider, exporter, caplog):
    class Forever:
        def __await__(self):
            yield

    async def wait():
        with observed(provider), mf.traced("step"):
            await Forever()

    coroutine = wait()
    contextvars.copy_context().run(coroutine.send, None)
    coroutine.close()
    assert (len(exporter.get_finished_spans()), caplog.records) == (1, [])


def test_only_this_observer_needs_the_extra():
    code = """
import sys
sys.modules["opentelemetry"] = None
from msgflux.observe import *
LoggingHooks()
OpenTelemetryHooks()
"""
    last = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "MissingDependencyError: OpenTelemetryHooks needs" in last
    assert "pip install opentelemetry-sdk" in last
