"""The flight recorder under a call that runs for long, such as a worker's loop."""

import gc
import time
import tracemalloc
from contextlib import suppress

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import TapeError
from msgflux.models import ModelError
from msgflux.observe import FlightRecorder, find_tapes
from tests.support import until
from tests.support.effects import Service

MIB = 2**20


class Step(nn.Module):
    blocking = False

    def __init__(self):
        self.look = Service(idempotent=True)
        self.look.calls = _Forgetful()

    def forward(self, message):
        self.look(len(message))
        if message.startswith("rare"):
            raise KeyError(message[:10])
        if message.startswith("common"):
            raise ValueError


class _Forgetful(list):
    def append(self, item):
        pass


class Worker(nn.Module):
    def __init__(self, survives=()):
        self.step, self.survives = Step(), survives

    def forward(self, messages):
        for message in messages:
            with suppress(*self.survives):
                self.step(message)


def large(count, start=""):
    return (f"{start}{n} {'x' * 200_000}" for n in range(count))


def record(folder, module, messages, **options):
    recorder = FlightRecorder(folder, **{"sample": 0, "values": True} | options)
    with mf.ExecutionContext(hooks=[recorder]), suppress(KeyError):
        module(messages)
    recorder.close()
    return list(find_tapes(folder))


def failures(tape):
    return [entry.error.type for entry in tape.find("step") if entry.error]


@pytest.fixture
def quick(monkeypatch):
    """A long call is one of 0.3 s."""
    monkeypatch.setattr("msgflux.observe._long_calls.LONG", 0.3)


def test_a_tape_that_outgrew_its_room_keeps_the_failure_which_replays(tmp_path):
    [tape] = record(tmp_path, Worker(), iter([*large(400), "rare", "never"]))
    worker, *_, step, look = tape.entries
    assert [entry.status for entry in (worker, step, look)] == ["error", "error", "ok"]
    assert len(tape.entries) + tape.dropped == 1 + 2 * 401
    assert len(tape.entries) < 100
    for run in (tape.replay, tape.resume):
        with pytest.raises(TapeError, match=r"Worker ran too long .* entry="):
            run(Worker())
    with pytest.raises(KeyError, match="rare"):
        tape.replay(Worker(), entry=step)


def test_a_tape_within_its_room_is_whole_and_max_bytes_gives_more(tmp_path):
    [tape] = record(tmp_path, Worker(), iter([*large(400), "rare"]), max_bytes=2**30)
    assert (len(tape.entries), tape.dropped) == (803, 0)


def test_a_rare_failure_outlasts_the_common_ones_after_it(tmp_path):
    messages = iter(["rare", *large(400, "common")])
    [tape] = record(tmp_path, Worker((KeyError, ValueError)), messages, sample=1)
    assert tape.dropped > 600
    assert failures(tape)[:2] == ["KeyError", "ValueError"]


@pytest.mark.parametrize("block", ["job", "job {}"])
def test_failures_differ_by_their_http_status_and_not_by_a_blocks_name(tmp_path, block):
    def ask(status, message):
        raise ModelError("", status=status)

    def loop(messages):
        for n, message in enumerate(messages):
            with suppress(ModelError), mf.traced(block.format(n)):
                nn.Lambda(ask)(429 if n else 401, message)

    [tape] = record(tmp_path, nn.Lambda(loop), large(200), sample=1)
    assert tape.dropped > 200
    assert [entry.args[0] for entry in tape.entries if entry.name == "ask"][:2] == [401, 429]


@pytest.mark.slow
def test_a_loop_without_values_keeps_its_last_call(tmp_path):
    [tape] = record(tmp_path, Worker(), [""] * 60_000 + ["rare"], values=False)
    assert (failures(tape), tape.dropped > 100_000) == (["KeyError"], True)


@pytest.mark.asyncio
@pytest.mark.parametrize("through", ["arguments", "attributes", "events"])
async def test_memory_is_bounded_whatever_holds_the_data(tmp_path, through):
    held = []

    async def loop():
        for text in large(500):
            if through == "events":
                await mf.aemit(text)
                continue
            with mf.traced("step", text if through == "arguments" else None):
                mf.annotate(text=text if through == "attributes" else None)
        gc.collect()
        held.extend(tracemalloc.get_traced_memory())

    tracemalloc.start()
    try:
        with mf.ExecutionContext(hooks=[FlightRecorder(tmp_path, values=True, sample=0)]):
            async with mf.astream(nn.Lambda(loop)) as events:
                async for _ in events:
                    pass
    finally:
        tracemalloc.stop()
    now, peak = held
    assert (now < 16 * MIB, peak < 48 * MIB) == (True, True), held


@pytest.mark.slow
@pytest.mark.asyncio
async def test_a_failure_after_very_many_events_replays_with_its_own(tmp_path):
    class Talk(nn.Module):
        external = True

        async def aforward(self, words):
            for word in words:
                await mf.aemit(word)
            if words == ["last"]:
                raise KeyError

    async def loop():
        for words in [*[["word"] * 1_000] * 101, ["last"]]:
            await talk.acall(words)

    async def heard(function):
        found = []
        with suppress(KeyError):
            async with mf.astream(nn.Lambda(function)) as events:
                async for event in events:
                    found.append(event.data)
        return found

    async def again():
        await tape.areplay(talk, entry=tape.entries[-1])

    talk, recorder = Talk(), FlightRecorder(tmp_path, values=True)
    with mf.ExecutionContext(hooks=[recorder]):
        await heard(loop)
    recorder.close()
    [tape] = find_tapes(tmp_path)
    assert "last" in await heard(again)


@pytest.mark.asyncio
@pytest.mark.usefixtures("quick")
async def test_a_loop_that_sits_idle_after_a_failure_leaves_a_tape_while_it_runs(tmp_path):
    step, recorder = Step(), FlightRecorder(tmp_path, sample=0, values=True)

    async def loop():
        for count, message in enumerate(["rare", "common"], 1):
            step("fine")
            with suppress(KeyError, ValueError):
                step(message)
            await until(lambda: len(list(find_tapes(tmp_path))) == count)  # noqa: B023

    with mf.ExecutionContext(hooks=[recorder], metadata={"socket": 7}):
        await nn.Lambda(loop).acall()
    recorder.close()
    first, second = find_tapes(tmp_path, socket=7)
    assert [e.error.type for e in second.entries if e.error] == ["KeyError", "ValueError"]
    assert [e.status for e in first.entries if e.name != "Service"] == ["running", "ok", "error"]
    assert first.entries[0].duration_ns >= 0.3e9
    assert first.metadata["trace_id"] == second.metadata["trace_id"]
    with pytest.raises(TapeError, match="ran too long"):
        first.resume(nn.Lambda(loop))


@pytest.mark.asyncio
@pytest.mark.usefixtures("quick")
async def test_a_message_that_the_loop_gave_up_on_is_kept_as_a_failure_is(tmp_path):
    async def handle(message):
        await anyio.sleep(60 if message == "hangs" else 0)

    async def loop():
        with anyio.move_on_after(0.01):
            await step.acall("hangs")
        for _ in range(200):
            await step.acall("fine")
        await until(lambda: list(find_tapes(tmp_path)))

    step, recorder = nn.Lambda(handle), FlightRecorder(tmp_path, sample=0, values=True)
    with mf.ExecutionContext(hooks=[recorder]):
        await nn.Lambda(loop).acall()
    recorder.close()
    [tape] = find_tapes(tmp_path)
    assert [entry.args for entry in tape.entries if entry.status == "cancelled"] == [("hangs",)]


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("inner", [False, True], ids=["outermost", "inside another call"])
def test_a_long_call_that_ends_well_keeps_its_last_failure(tmp_path, inner):
    def messages():
        time.sleep(0.35)
        yield "rare"

    worker = Worker((KeyError,))
    tapes = record(tmp_path, nn.Sequential(worker) if inner else worker, messages())
    assert [[e.error.type for e in tape.entries if e.error] for tape in tapes] == [["KeyError"]]


@pytest.mark.asyncio
@pytest.mark.usefixtures("quick")
async def test_a_failure_that_a_retry_got_over_keeps_no_tape(tmp_path):
    recorder = FlightRecorder(tmp_path, sample=0)
    flow = nn.Retry(Service(ConnectionError(), idempotent=True), backoff=0)

    async def loop():
        await flow.acall()
        await anyio.sleep(0.5)

    with mf.ExecutionContext(hooks=[recorder]):
        await nn.Lambda(loop).acall()
    recorder.close()
    assert (len(flow.step.calls), list(find_tapes(tmp_path))) == (2, [])
