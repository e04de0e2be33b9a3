"""`Parallel`, `Map` and `Race`."""

import asyncio
import contextvars
import itertools
import queue
import threading
import time
import weakref
from contextlib import nullcontext, suppress
from functools import partial

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import EventLoopError, UsageError
from tests.support import until
from tests.support.steps import Hang, fail, rows

pytestmark = pytest.mark.anyio


async def test_parallel_gives_a_tuple_or_a_dict():
    assert await nn.Parallel(abs, str).acall(-1) == (1, "-1")
    named = nn.Parallel({"size": abs, "text": str})
    with mf.Tape() as tape:
        assert await named.acall(-1) == {"size": 1, "text": "-1"}
    assert sorted(rows(tape)) == [
        ("", "Parallel", "ok"),
        ("size", "abs", "ok"),
        ("text", "str", "ok"),
    ]


async def test_branches_really_overlap():
    barrier = threading.Barrier(3, timeout=20)
    assert sorted(await nn.Parallel(*[barrier.wait] * 3).acall()) == [0, 1, 2]


@pytest.mark.parametrize(
    "flow", [nn.Parallel(abs), nn.Map(abs), nn.Race(abs), nn.Timeout(abs, 1), nn.Batch(list)]
)
async def test_a_plain_call_on_a_loop_names_acall(flow):
    with pytest.raises(EventLoopError, match="acall"):
        flow(1)


async def test_a_failure_cancels_its_siblings_before_their_effects(tmp_path):
    async def write(_):
        await anyio.sleep(1)
        (tmp_path / "file").touch()

    with mf.Tape() as tape, pytest.raises(ConnectionError):
        await nn.Parallel(write, fail(ConnectionError)).acall(0)
    assert [entry.status for entry in tape.find("0")] == ["cancelled"]
    assert tape.entries[0].attributes == {"flow.failed": 1}
    assert list(tmp_path.iterdir()) == []


async def test_other_failures_become_notes():
    async def fail_in_clean_up(_):
        try:
            await anyio.sleep_forever()
        finally:
            raise KeyError("second")

    with pytest.raises(ValueError, match="first") as raised:
        await nn.Parallel({"a": fail_in_clean_up, "b": fail(ValueError, "first")}).acall(0)
    assert raised.value.__notes__ == ["The branch 'a' also failed: KeyError: 'second'"]


@pytest.fixture(params=[nullcontext, mf.Tape], ids=["unobserved", "taped"])
def either_way(request):
    """Runs a test with a tape, and with no one watching."""
    return request.param


@pytest.mark.parametrize("failing", [fail(KeyError), lambda: {}["key"]], ids=["async", "blocking"])
async def test_a_failure_abandons_the_blocking_branches(either_way, failing):
    started, go_on, told = threading.Event(), threading.Event(), queue.SimpleQueue()

    def slow():
        started.set()
        go_on.wait(20)
        told.put(mf.cancelled())

    def fails():
        started.wait(20)
        return failing()

    with either_way(), pytest.raises(KeyError):
        await nn.Parallel(slow, fails).acall()
    go_on.set()
    assert told.get(timeout=20) is True


@pytest.mark.parametrize("anyio_backend", ["asyncio"])  # trio starts tasks in any order
async def test_a_branch_that_fails_at_once_keeps_later_ones_from_starting(either_way):
    effects = []
    for n in range(30):
        with either_way(), pytest.raises(KeyError):
            await nn.Parallel(fail(KeyError), effects.append).acall(n)
    assert effects == []


async def test_a_failure_keeps_the_error_that_led_to_it(either_way):
    def fails():
        try:
            raise KeyError
        except KeyError:
            raise ValueError  # noqa: B904

    release = threading.Event()
    with either_way(), pytest.raises(ValueError, match=r"^$") as raised:
        await nn.Parallel(partial(release.wait, 20), fails).acall()
    release.set()
    assert type(raised.value.__context__) is KeyError


async def test_a_cancelled_sibling_never_gets_to_its_effect(either_way):
    async def write():
        await later.wait()
        effects.append("written")

    effects, later = [], anyio.Event()
    with either_way(), pytest.raises(KeyError):
        await nn.Parallel(lambda: {}["key"], write).acall()
    later.set()
    await anyio.wait_all_tasks_blocked()
    assert effects == []


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("make", [partial(nn.Race, Hang()), partial(nn.Parallel, Hang())])
async def test_cancelled_branches_keep_no_argument_alive(make):
    flow, value = make(len if make.func is nn.Race else fail(KeyError)), {1}
    with suppress(KeyError):
        await flow.acall(value)
    value = weakref.ref(value)
    await until(lambda: value() is None)
    assert flow.branches[0].stopped


async def test_cancelling_a_fan_out_tells_its_threads(either_way):
    started, told = threading.Barrier(4, timeout=20), queue.SimpleQueue()

    def slow():
        started.wait()
        while not mf.cancelled():
            time.sleep(0.001)
        told.put(True)

    with either_way():
        async with anyio.create_task_group() as group:
            group.start_soon(nn.Parallel(slow, slow, slow).acall)
            await anyio.to_thread.run_sync(started.wait)
            group.cancel_scope.cancel()
    assert [told.get(timeout=20) for _ in range(3)] == [True] * 3


async def test_a_cancelled_fan_out_starts_no_thread(either_way):
    ran = []
    with either_way(), anyio.CancelScope() as scope:
        scope.cancel()
        await nn.Parallel(ran.append, ran.append).acall(1)
    await nn.Lambda(ran.append).acall(2)
    assert ran == [2]


async def test_what_a_blocking_branch_returns_is_awaited_without_its_thread(
    either_way, thread_limit
):
    thread_limit(2)
    arrived, everyone = [], anyio.Event()

    async def meet(n):
        arrived.append(n)
        if len(arrived) == 5:
            everyone.set()
        await everyone.wait()
        return n

    with either_way():
        assert await nn.Parallel(*[lambda n: meet(n)] * 5).acall(7) == (7,) * 5


async def test_a_branch_keeps_its_hooks_and_its_callers_context(either_way):
    name = contextvars.ContextVar("name")
    name.set("caller")
    both = nn.Parallel(name.get, name.get, lambda: name.set("branch") and name.get())
    both.branches[1].register_forward_hook(lambda module, args, kwargs, output: output.upper())
    with either_way():
        assert await both.acall() == ("caller", "CALLER", "branch")
    assert name.get() == "caller"


async def test_a_thread_that_cannot_start_is_an_error_and_frees_its_slot(
    either_way, thread_limit, monkeypatch
):
    def refuse():
        raise RuntimeError("can't start new thread")

    thread_limit(1)
    with monkeypatch.context() as patch, either_way():
        patch.setattr("msgflux.bridge._workers.workers._wake_one", refuse)
        with pytest.raises(RuntimeError, match="new thread"):
            await nn.Parallel(abs).acall(-1)
    assert await nn.Parallel(abs).acall(-1) == (1,)


async def test_exceptions_can_be_returned():
    one, error = await nn.Parallel(abs, len, return_exceptions=True).acall(-1)
    assert (one, type(error)) == (1, TypeError)
    results = await nn.Map(int, return_exceptions=True).acall(["1", "x", "3"])
    assert [type(result) for result in results] == [int, ValueError, int]


async def test_an_exit_is_raised_as_itself():
    class Leave(BaseException):
        pass

    with pytest.raises(Leave):
        await nn.Parallel(Hang(), fail(Leave)).acall(0)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_stray_cancellation_leaves_no_hole_in_the_results():
    with pytest.raises(asyncio.CancelledError):
        await nn.Parallel(abs, fail(asyncio.CancelledError)).acall(0)


async def test_map_keeps_the_order_and_passes_further_arguments():
    async def slow(n, factor, *, plus):
        for _ in range(10 - n):
            await anyio.lowlevel.checkpoint()
        return n * factor + plus

    with mf.Tape(values=True) as tape:
        assert await nn.Map(slow, 4).acall(range(10), 2, plus=1) == list(range(1, 21, 2))
    assert {e.attributes["flow.item"]: e.args[0] for e in tape.find("step")} == {
        n: n for n in range(10)
    }
    assert await nn.Map(slow).acall([]) == []


async def test_map_reads_a_million_items_lazily():
    read, finished, ahead = itertools.count(1), [], []

    def items():
        for n in range(1_000_000):
            ahead.append(next(read) - len(finished))
            yield n

    async def step(n):
        for _ in range(10):
            await anyio.lowlevel.checkpoint()
        if n == 500:
            raise LookupError(n)
        finished.append(n)

    with pytest.raises(LookupError):
        await nn.Map(step, limit=8).acall(items())
    assert max(ahead) == 8
    assert len(ahead) < 520


async def test_map_takes_async_iterables_and_shows_progress(capsys):
    async def items():
        for n in range(5):
            await anyio.lowlevel.checkpoint()
            yield -n

    assert await nn.Map(abs, 3, progress=True).acall(items()) == [0, 1, 2, 3, 4]
    assert "abs: 5it" in capsys.readouterr().err


async def test_map_raises_the_failure_of_its_iterable():
    with pytest.raises(ZeroDivisionError):
        await nn.Map(abs, return_exceptions=True).acall(1 / n for n in (1, 0))
    with pytest.raises(UsageError, match="not int"):
        await nn.Map(abs).acall(3)


async def test_the_first_success_wins_a_race():
    failed = anyio.Event()

    async def early(_):
        failed.set()
        raise KeyError

    async def late(x):
        await failed.wait()
        return x

    with mf.Tape() as tape:
        assert await nn.Race(Hang(), early, late).acall(7) == 7
    assert [tape.find(str(n))[0].status for n in range(3)] == ["cancelled", "error", "ok"]
    assert tape.entries[0].attributes == {"flow.winner": 2}


async def test_a_race_that_all_lose_raises_the_first_failure():
    with pytest.raises(KeyError) as raised:
        await nn.Race(fail(KeyError), fail(ValueError, "b"), stagger=60).acall(0)
    assert raised.value.__notes__ == ["The branch 1 also failed: ValueError: b"]


async def test_a_hedge_starts_only_when_the_first_branch_is_slow():
    spare = Hang()
    assert await nn.Race(abs, spare, stagger=60).acall(-1) == 1
    assert not spare.started
    assert await nn.Race(Hang(), abs, stagger=0.001).acall(-1) == 1


@pytest.mark.parametrize("anyio_backend", ["asyncio"])  # trio starts tasks in any order
async def test_an_item_that_fails_at_once_keeps_later_ones_from_being_read():
    items = iter(range(100))
    with pytest.raises(KeyError):
        await nn.Map(fail(KeyError)).acall(items)
    assert next(items) == 1


async def test_no_item_sees_a_context_variable_that_another_has_set():
    async def step(item):
        seen = variable.get()
        variable.set(item)
        return seen

    variable = contextvars.ContextVar("variable", default="unset")
    assert await nn.Map(step, 1).acall("abc") == ["unset"] * 3
