"""Threads under `acall`, and loops under plain calls."""

import asyncio
import multiprocessing
import threading
import weakref

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError
from tests.support import Witness, until

pytestmark = pytest.mark.anyio


class Sync(nn.Module):
    def __init__(self, inner):
        self.inner = inner

    def forward(self, *args):
        return self.inner(*args)


class Async(nn.Module):
    def __init__(self, inner):
        self.inner = inner

    async def aforward(self, *args):
        return await self.inner.acall(*args)


class Gate(nn.Module):
    """Blocks its threads until it is opened."""

    def __init__(self):
        self.open = threading.Event()
        self.entered, self.left = [], []

    def forward(self):
        self.entered.append(1)
        assert self.open.wait(30)
        self.left.append(mf.cancelled())


async def test_blocking_calls_leave_the_loop_running():
    gate, beats = Gate(), 0
    async with anyio.create_task_group() as tasks:
        for _ in range(200):
            tasks.start_soon(gate.acall)
        await until(lambda: len(gate.entered) == 64)
        for _ in range(20):
            await anyio.sleep(0.001)
            beats += 1
        assert (beats, len(gate.entered), gate.left) == (20, 64, [])
        gate.open.set()
    assert gate.left == [False] * 200


async def test_nesting_cannot_deadlock(thread_limit):
    thread_limit(1)
    nested, results = Sync(Async(Sync(Async(Sync(abs))))), []

    async def call(x):
        results.append(await nested.acall(x))

    async with anyio.create_task_group() as tasks:
        for x in range(5):
            tasks.start_soon(call, -x)
    assert sorted(results) == [0, 1, 2, 3, 4]


async def test_a_nested_fan_out_shares_the_lent_slot(thread_limit):
    thread_limit(1)
    gate = Gate()

    async def fan_out():
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(gate.acall)
            await until(lambda: gate.entered)
            await anyio.wait_all_tasks_blocked()
            assert len(gate.entered) == 1
            gate.open.set()

    await Sync(nn.Lambda(fan_out)).acall()
    assert len(gate.left) == 3


async def test_a_fallback_thread_uses_its_callers_loop():
    async def thread():
        return threading.current_thread()

    assert await Sync(nn.Lambda(thread)).acall() is threading.current_thread()


async def test_timeouts_never_exceed_the_thread_limit(thread_limit):
    thread_limit(2)
    gate = Gate()
    for attempt in range(20):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(gate.acall)
            await until(lambda attempt=attempt: len(gate.entered) >= min(attempt + 1, 2))
            await anyio.sleep(0.002)
            tasks.cancel_scope.cancel()
    assert len(gate.entered) == 2
    gate.open.set()
    await until(lambda: gate.left == [True, True])
    await gate.acall()
    assert len(gate.entered) == 3


async def test_an_abandoned_nested_thread_keeps_the_lent_slot(thread_limit):
    thread_limit(1)
    gate, ran = Gate(), []

    async def give_up():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(gate.acall)
            await until(lambda: gate.entered)
            tasks.cancel_scope.cancel()

    await Sync(nn.Lambda(give_up)).acall()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(nn.Lambda(lambda: ran.append(list(gate.left))).acall)
        await anyio.sleep(0.02)
        gate.open.set()
    assert ran == [[True]]


async def test_a_call_cancelled_before_its_thread_starts_frees_its_slot(thread_limit):
    thread_limit(1)
    ran = []
    with anyio.CancelScope() as scope:
        scope.cancel()
        await nn.Lambda(ran.append).acall("cancelled")
    await nn.Lambda(ran.append).acall("next")
    assert ran == ["next"]


async def test_raising_the_limit_admits_waiting_calls(thread_limit):
    thread_limit(1)
    gate = Gate()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(gate.acall)
        tasks.start_soon(gate.acall)
        await until(lambda: gate.entered)
        thread_limit(2)
        await until(lambda: len(gate.entered) == 2)
        gate.open.set()
    assert gate.left == [False, False]


async def test_cancelling_ends_every_open_call_once():
    inside, witness = anyio.Event(), Witness()

    async def hang():
        inside.set()
        await anyio.sleep_forever()

    nested = Async(Sync(Sync(Async(nn.Lambda(hang)))))
    with mf.ExecutionContext(hooks=[witness]):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(nested.acall)
            await inside.wait()
            tasks.cancel_scope.cancel()
    await until(lambda: len(witness.ended) >= 5)
    assert witness.balanced()
    assert [call.status for call in witness.ended] == ["cancelled"] * 5


async def test_a_cancelled_thread_can_start_no_async_call():
    gate, ran, done = Gate(), [], threading.Event()

    async def effect():
        ran.append(1)

    def work():
        gate()
        try:
            nn.Lambda(effect)()
        finally:
            done.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(nn.Lambda(work).acall)
        await until(lambda: gate.entered)
        tasks.cancel_scope.cancel()
    gate.open.set()
    await until(done.is_set)
    assert ran == []


async def test_a_late_thread_does_not_alter_a_closed_tape():
    gate, done = Gate(), threading.Event()

    def work():
        gate()
        mf.annotate(late=True)
        Sync(abs)(1)
        done.set()

    with mf.Tape() as tape:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(nn.Lambda(work).acall)
            await until(lambda: gate.entered)
            tasks.cancel_scope.cancel()
    before = str(tape)
    gate.open.set()
    await until(done.is_set)
    assert str(tape) == before
    assert [entry.status for entry in tape.entries] == ["cancelled", "cancelled"]


class Large:
    pass


def fail(large):
    raise ValueError("no")


@pytest.mark.parametrize("module", [Sync(fail), Sync(Async(Sync(fail)))])
@pytest.mark.parametrize("taped", [False, True])
async def test_a_failed_calls_input_is_freed(module, taped, no_collector):
    large, tape = Large(), mf.Tape()
    reference = weakref.ref(large)
    with mf.ExecutionContext(hooks=[tape] * taped), pytest.raises(ValueError, match="no"):
        await module.acall(large)
    del large
    await until(lambda: reference() is None)
    assert bool(tape.entries) is taped


def _call_in_child():
    assert Async(Sync(abs))(-1) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_async_calls_work_after_a_fork_in_a_fallback_thread():
    def fork():
        background = threading.Thread(target=_call_in_child)
        background.start()
        background.join()
        child = multiprocessing.get_context("fork").Process(target=_call_in_child, daemon=True)
        child.start()
        child.join(30)
        return child.exitcode

    assert await nn.Lambda(fork).acall() == 0


@pytest.mark.parametrize("limit", [0, 1.5, True])
def test_a_bad_thread_limit_is_refused(limit):
    with pytest.raises(ArgumentError, match="thread limit"):
        mf.set_thread_limit(limit)


def test_nothing_is_cancelled_outside_a_call():
    assert mf.cancelled() is False


async def test_async_error_hooks_run_in_a_cancelled_thread():
    inside, seen = anyio.Event(), []

    async def hang():
        inside.set()
        await anyio.sleep_forever()

    async def clean_up(*_):
        await anyio.lowlevel.checkpoint()
        seen.append("async")

    step = nn.Lambda(hang)
    step.register_forward_error_hook(clean_up)
    step.register_forward_error_hook(lambda *_: seen.append("plain"))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Sync(step).acall)
        await inside.wait()
        tasks.cancel_scope.cancel()
    await until(lambda: len(seen) == 2)
    assert seen == ["async", "plain"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_asyncio_code_can_clean_up_across_the_bridge():
    inside, released = anyio.Event(), []

    async def hold():
        try:
            inside.set()
            await anyio.sleep_forever()
        finally:
            await asyncio.sleep(0.001)
            released.append(1)

    task = asyncio.create_task(Sync(nn.Lambda(hold)).acall())
    await inside.wait()
    task.cancel()
    await until(lambda: released)
    assert task.cancelled()


def test_the_background_loop_survives_an_exit():
    async def leave():
        raise SystemExit(2)

    async def gather():
        await asyncio.gather(leave())

    with pytest.raises(SystemExit):
        nn.Lambda(gather)()
    assert Async(Sync(abs))(-1) == 1
