"""`Limit` and `Batch`, whose callers share them."""

import asyncio
import copy
import multiprocessing
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, DeadlineError, OverloadedError, UsageError
from tests.support import until
from tests.support.steps import Hang, fail, rows

pytestmark = pytest.mark.anyio


class Crowd(nn.Module):
    """Notes how many calls overlap."""

    def __init__(self):
        self.inside, self.counts = [], []

    async def aforward(self, x):
        self.inside.append(x)
        self.counts.append(len(self.inside))
        await anyio.sleep(0.001)
        self.inside.pop()
        return x


async def test_a_limit_bounds_concurrency():
    crowd = Crowd()
    assert await nn.Map(nn.Limit(crowd, concurrency=3)).acall(range(30)) == list(range(30))
    assert max(crowd.counts) == 3


def test_one_limit_serves_loops_in_turn_and_threads_at_once(anyio_backend):
    crowd = Crowd()
    many = nn.Map(nn.Limit(crowd, concurrency=2))
    runs = [
        lambda: asyncio.run(many.acall(range(10))),
        lambda: anyio.run(many.acall, range(10), backend=anyio_backend),
        lambda: [many.step(n) for n in range(10)],
    ]
    results = [run() for run in runs]
    with ThreadPoolExecutor(3) as pool:
        results += pool.map(lambda run: run(), runs)
    assert results == [list(range(10))] * 6
    assert max(crowd.counts) == 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_forked_child_does_not_wait_for_its_parents_permits():
    hang = Hang()
    limit = nn.Limit(lambda wait: wait and hang(), concurrency=1, max_waiting=0)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(limit.acall, True)
        await until(lambda: hang.started)
        child = multiprocessing.get_context("fork").Process(
            target=limit, args=(False,), daemon=True
        )
        await nn.Sequential(child.start, lambda _: child.join(30)).acall()
        tasks.cancel_scope.cancel()
    assert child.exitcode == 0


async def test_starts_are_spaced_and_cancelled_waiters_leave_no_gap():
    limit, start = (
        nn.Limit(nn.Lambda(lambda _: time.monotonic(), blocking=False), per_second=100),
        time.monotonic(),
    )
    times = await nn.Map(limit).acall(range(6))
    assert all(moment - start >= n * 0.0099 for n, moment in enumerate(sorted(times)))
    with anyio.move_on_after(0.001):
        await nn.Map(limit, 3000).acall(range(3000))
    assert await nn.Timeout(limit, 10).acall(0) > max(times)


async def test_a_full_queue_refuses_at_once():
    hang = Hang()
    limit = nn.Limit(hang, concurrency=1, max_waiting=2)
    for round_ in (1, 2):
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(limit.acall)
            await anyio.wait_all_tasks_blocked()
            with pytest.raises(OverloadedError, match=r"Hang.*max_waiting"):
                await limit.acall()
            assert hang.started == round_
            tasks.cancel_scope.cancel()
        hang.started = round_


async def test_an_abandoned_thread_keeps_its_permit():
    release, entered = threading.Event(), []
    limit = nn.Limit(lambda: entered.append(1) or release.wait(30), concurrency=1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(limit.acall)
        await until(lambda: entered)
        tasks.cancel_scope.cancel()
    for _ in range(3):
        with pytest.raises(DeadlineError):
            await nn.Timeout(limit, 0.01).acall()
    assert entered == [1]
    release.set()
    assert await limit.acall() is True


async def test_threads_that_queue_cannot_starve_what_they_queue_for(thread_limit):
    thread_limit(2)
    inside, go = anyio.Event(), anyio.Event()

    async def enter(x):
        inside.set()
        await go.wait()
        return x

    limit, batch = nn.Limit(nn.Sequential(enter, abs), concurrency=1), nn.Batch(list)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(limit.acall, 0)
        await inside.wait()
        tasks.start_soon(nn.Map(lambda x: limit(x)).acall, range(4))
        await anyio.sleep(0.02)
        go.set()
    assert await nn.Map(lambda x: batch(x)).acall(range(6)) == list(range(6))


class Doubler(nn.Module):
    blocking = False

    def __init__(self):
        self.batches = []

    def forward(self, items):
        self.batches.append(items)
        return [ValueError(item) if item == "bad" else 2 * item for item in items]


async def test_a_batch_merges_calls_and_each_tape_has_only_its_own():
    doubler, tapes = Doubler(), {}
    batch = nn.Batch(doubler, max_size=4, max_wait=60)

    async def request(n):
        with mf.Tape(values=True) as tapes[n]:
            return await batch.acall(n)

    assert await nn.Map(request).acall(range(8)) == [2 * n for n in range(8)]
    assert [len(items) for items in doubler.batches] == [4, 4]
    for n, tape in tapes.items():
        [entry] = tape.entries
        assert (entry.args, entry.output, entry.attributes) == ((n,), 2 * n, {"flow.batch_size": 4})


def test_plain_calls_from_threads_are_merged_too():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(nn.Batch(np.square, 3, 60), [1, 2, 3])) == [1, 4, 9]
    assert nn.Batch(Doubler())(5) == 10


async def test_a_bad_item_fails_only_its_caller():
    batch = nn.Batch(Doubler(), 3, 60)
    one, error, three = await nn.Map(batch, return_exceptions=True).acall([1, "bad", 3])
    assert (one, type(error), three) == (2, ValueError, 6)


@pytest.mark.parametrize("started", [False, True])
async def test_a_cancelled_caller_leaves_the_others_their_results(started):
    go, results, doubler = anyio.Event(), {}, Doubler()

    async def step(items):
        await go.wait()
        return doubler(items)

    async def call(n):
        results[n] = await batch.acall(n)

    batch = nn.Batch(step, 2, 60)
    async with anyio.create_task_group() as others:
        async with anyio.create_task_group() as leaver:
            leaver.start_soon(call, 0)
            if started:
                others.start_soon(call, 1)
            await anyio.wait_all_tasks_blocked()
            leaver.cancel_scope.cancel()
        for n in (2, 3):
            others.start_soon(call, n)
        go.set()
    assert results == ({1: 2, 2: 4, 3: 6} if started else {2: 4, 3: 6})
    assert any(0 in items for items in doubler.batches) is started


async def test_a_batch_that_no_one_waits_for_is_cancelled():
    hang = Hang()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(nn.Batch(hang, 1).acall, 0)
        await until(lambda: hang.started)
        tasks.cancel_scope.cancel()
    await until(lambda: hang.stopped)
    assert hang.stopped == 1


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (lambda items: items[1:], ArgumentError, "lambda got 2 items, but returned 1 results"),
        (set, ArgumentError, "returned set."),
        (lambda items: "ab", ArgumentError, "returned str."),
        (lambda items: np.array(1), ArgumentError, "returned ndarray."),
        (fail(KeyError, "all"), KeyError, "left out"),
    ],
)
async def test_a_failure_of_the_batch_step_reaches_every_caller(step, error, message):
    results = await nn.Map(nn.Batch(step, 2, 60), return_exceptions=True).acall([1, 2])
    assert all(isinstance(result, error) and message in str(result) for result in results)


async def test_a_batch_runs_alone_for_gradients_and_respects_no_grad():
    layer = nn.Linear(1, 1)
    batch = nn.Batch(layer, 2, 60)
    with mf.no_grad():
        constant, _ = await nn.Map(batch).acall([[1.0], [2.0]])
    with mf.Tape(grad=True) as tape:
        (await batch.acall([3.0]) + constant).backward()
    assert layer.weight.grad == 3
    assert rows(tape) == [("", "Batch", "ok"), ("", "Linear", "ok")]


WRAPPERS = [nn.Retry, nn.Batch, lambda step: nn.Timeout(step, 60), lambda step: nn.Limit(step, 1)]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_wrapper_changes_no_path_or_key_and_survives_copying(wrap):
    plain = nn.Sequential(nn.Sequential(nn.Linear(1, 1)))
    wrapped = nn.Sequential(wrap(nn.Retry(plain[0])))
    assert list(wrapped.state_dict()) == list(plain.state_dict())
    assert wrapped.get_submodule("0") is wrapped[0]
    assert "(step): Retry(attempts=3" in repr(wrapped)
    for twin in (copy.deepcopy(wrapped), pickle.loads(pickle.dumps(wrapped))):
        with mf.Tape(grad=True) as tape:
            assert twin([1.0]).tolist() == plain([1.0]).tolist()
        assert [entry.path for entry in tape.entries[:5]] == ["", "0", "0", "0", "0.0"]


def test_a_wrapper_made_in_forward_shares_its_steps_path():
    class Careful(nn.Module):
        def __init__(self):
            self.size = nn.Lambda(abs)

        def forward(self, x):
            return nn.Retry(self.size)(x), nn.Retry(nn.Retry(str))(x)

    with mf.Tape() as tape:
        Careful()(1)
    assert [entry.path for entry in tape.entries] == ["", "size", "size", "str", "str", "str"]


@pytest.mark.parametrize(
    "flow",
    [
        *WRAPPERS,
        nn.Fallback,
        nn.Race,
        lambda step: nn.Parallel(step, step) >> (lambda pair: sum(pair) / 2),
        lambda step: (lambda x: [x]) >> nn.Map(step) >> sum,
    ],
)
async def test_every_flow_module_carries_gradients_both_ways(flow):
    layer = nn.Linear(1, 1)
    module = flow(layer)
    with mf.Tape(grad=True):
        (await module.acall([2.0]) + await nn.Lambda(lambda: module([3.0])).acall()).backward()
    assert layer.weight.grad == 5


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: nn.Map(abs, limit=0), "limit"),
        (lambda: nn.Limit(abs, concurrency=0), "concurrency"),
        (lambda: nn.Limit(abs, per_second=0), "per_second"),
        (lambda: nn.Limit(abs, concurrency=1, max_waiting=-1), "max_waiting"),
        (lambda: nn.Timeout(2, abs), r"not int. The step comes first: Timeout\(step, "),
        *[(partial(f, 3), "step comes first") for f in (nn.Map, nn.Retry, nn.Limit, nn.Batch)],
        (lambda: nn.Limit(abs), "concurrency=, per_second="),
        (lambda: nn.Timeout(abs, -1), "seconds"),
        (lambda: nn.Timeout(abs, float("nan")), "seconds"),
        (lambda: nn.Retry(abs, attempts=0), "attempts"),
        (lambda: nn.Retry(abs, backoff=-1), "backoff"),
        (lambda: nn.Retry(abs, on=[OSError]), "on must be"),
        (lambda: nn.Race(abs, stagger=-1), "stagger"),
        (lambda: nn.Batch(abs, max_size=0), "max_size"),
        (lambda: nn.Batch(abs, max_wait="1"), "max_wait"),
        (lambda: nn.Parallel({"a.b": abs}), "without dots"),
        (lambda: nn.Parallel({}), "at least one branch"),
        (lambda: nn.Parallel([abs, abs]), r"\*steps"),
        *[(flow, "at least one branch") for flow in (nn.Parallel, nn.Race, nn.Fallback)],
    ],
)
def test_bad_arguments_are_refused_at_once_by_name(make, name):
    with pytest.raises((ArgumentError, UsageError), match=name):
        make()
