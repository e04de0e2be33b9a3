import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import msgflux as mf
import msgflux.nn as nn
from msgflux.observe import FlightRecorder, OpenTelemetryHooks, find_tapes
from msgflux.ray import Remote
from msgflux.runtime import _tracked, internal
from msgflux.values.internal import Secret
from tests.ray.steps import Fragile, Lookup, Priced, lines, note
from tests.support import Witness

pytestmark = pytest.mark.ray


def outline(tape):
    return [(e.name, e.path, e.module_id, e.inputs, e.outputs, e.params) for e in tape.entries]


def test_entries_are_those_of_a_local_run(remote, tmp_path):
    step = Priced(tmp_path / "log")
    pipeline = nn.Sequential(str, step)
    with mf.Tape() as local:
        pipeline(1)
    pipeline = nn.Sequential(pipeline[0], remote(step))
    with mf.Tape() as tape:
        pipeline(1)
    assert outline(tape)[3:] == outline(local)[2:]
    assert [e.parent_id for e in tape.entries[3:]] == [e.id for e in tape.entries[2:-1]]


@pytest.mark.parametrize("skew", [0, 3600 * 10**9, -3600 * 10**9])
def test_ids_are_unique_and_times_nest(remote, tmp_path, monkeypatch, skew):
    clock = _tracked.time_ns
    monkeypatch.setattr(_tracked, "time_ns", lambda: clock() + skew)
    with mf.Tape() as tape:
        nn.Map(remote(Priced(tmp_path / "log")))(range(20))
    by_id = {entry.id: entry for entry in tape.entries}
    assert len(by_id) == len(tape.entries) == 1 + 20 * 4
    assert [e.start_ns for e in tape.entries] == sorted(e.start_ns for e in tape.entries)
    for entry in tape.entries[1:]:
        parent = by_id[entry.parent_id]
        assert 0 <= entry.start_ns - parent.start_ns <= parent.duration_ns - entry.duration_ns


def test_each_tape_keeps_its_own_settings_also_for_a_failure(remote):
    key = Secret("a-key-known-only-here")

    def fail(ssn, text):
        raise KeyError(text)

    with (
        mf.Tape(values=True, redact=mf.Redactor(keys=["ssn"])) as full,
        mf.Tape(max_entries=1) as short,
        pytest.raises(KeyError),
    ):
        remote(fail)("123", key.text)
    assert full.entries[1].args == ("[redacted]", "[redacted]")
    assert str(full.entries[1].error) == "KeyError: '[redacted]'"
    assert (len(short.entries), short.dropped) == (1, 1)


def test_a_flight_recording_has_them_without_messages(remote, tmp_path):
    recorder = FlightRecorder(tmp_path)
    with mf.ExecutionContext(hooks=[recorder]), pytest.raises(ValueError, match="private"):
        remote(int)("private")
    recorder.close()
    [tape] = find_tapes(tmp_path)
    assert [(e.name, str(e.error)) for e in tape.entries] == [
        ("Remote", "ValueError"),
        ("int", "ValueError"),
    ]


def test_metadata_and_the_span_context_go_out(remote):
    def look():
        with mf.traced("look") as call:
            span = trace.get_current_span().get_span_context()
            return dict(call.metadata), span.trace_id, internal.trace_headers()["traceparent"]

    provider = TracerProvider(shutdown_on_exit=False)
    with (
        provider.get_tracer("test").start_as_current_span("request") as span,
        mf.ExecutionContext(hooks=[OpenTelemetryHooks(provider)], metadata={"request": "r1"}),
    ):
        metadata, trace_id, header = remote(look)()
    assert (metadata, trace_id) == ({"request": "r1"}, span.get_span_context().trace_id)
    assert f"{trace_id:032x}" in header


def test_a_replica_without_opentelemetry_still_hands_the_trace_on(cluster):
    class Traces(mf.ForwardHooks):
        def _propagate(self, headers):
            headers["traceparent"] = "the caller's"

    def look():
        sys.modules["opentelemetry"] = None
        return internal.trace_headers()

    with Remote(look) as step, mf.ExecutionContext(hooks=[Traces()]):
        assert step() == step() == {"traceparent": "the caller's"}


@pytest.mark.parametrize("observer", [mf.Tape, mf.ForwardHooks])
def test_a_replicas_own_observers_see_the_callers_trace_id(remote, observer):
    def look():
        with mf.ExecutionContext(hooks=[witness := Witness()]):
            nn.Lambda(abs)(1)
        return witness.begun[0].trace_id

    step = remote(look)
    for _ in range(2):
        with mf.ExecutionContext(hooks=[observer()]), mf.traced("request") as call:
            assert step() == call.trace_id
    assert len({step(), step(), call.trace_id}) == 3


def test_a_replicas_global_observers_see_it_too(cluster, tmp_path):
    def start():
        recorder = FlightRecorder(tmp_path, sample=1)
        sys.recording = recorder, mf.register_global_hooks(recorder)

    def stop():
        recorder, handle = vars(sys).pop("recording")
        handle.remove()
        recorder.close()

    with Remote(lambda work: work()) as step:
        step(start)
        with mf.Tape(), mf.traced("request") as call:
            step(int)
        step(stop)
    [tape] = find_tapes(tmp_path, trace_id=call.trace_id)
    assert [(e.name, e.path, e.parent_id) for e in tape.entries] == [("lambda", "", None)]


@pytest.mark.anyio
async def test_events_name_their_entry_and_replay_once(remote, tmp_path):
    pipeline = nn.Sequential(remote(Lookup(tmp_path / "log") >> len), str)
    with mf.Tape(values=True) as tape:
        async with mf.astream(pipeline, "k") as stream:
            events = [event async for event in stream]
    assert events == [("looked", "k", "0.0", tape.find("0.0")[0].id)]
    async with mf.astream(tape.areplay, pipeline) as replay:
        assert [event.data async for event in replay] == ["k"]
    assert replay.result == stream.result == "1"


def test_a_saved_tape_replays_without_ray_even_a_lost_replica(remote, tmp_path, monkeypatch):
    step = nn.Sequential(Lookup(tmp_path / "log"), len, Fragile(tmp_path / "fuse"), float)
    step[0].idempotent = True
    note(tmp_path / "fuse", 1)
    with mf.Tape(values=True) as tape:
        assert nn.Retry(remote(step))("k") == 1
    tape.save(tmp_path / "tape.jsonl")
    monkeypatch.setitem(sys.modules, "ray", None)
    with mf.Tape() as again:
        assert mf.Tape.load(tmp_path / "tape.jsonl").replay(nn.Retry(Remote(step))) == 1
    assert [e.status for e in again.entries if e.name == "Remote"] == ["error", "ok"]
    assert len(lines(tmp_path / "log")) == 2
