import asyncio
import functools
import gc
import itertools
import threading

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, StreamError, UsageError
from msgflux.http import HTTP
from tests.support import until
from tests.support.steps import Hang

pytestmark = pytest.mark.anyio


async def collect(fn, *args, **options):
    """The events' data, and then the result or the error's class."""
    found = []
    try:
        async with mf.astream(fn, *args, **options) as stream:
            async for event in stream:
                found.append(event.data)
    except Exception as error:
        return found, type(error)
    return found, stream.result


def says(*words, type="delta", then=None):
    async def speak(*_):
        for word in words:
            await mf.aemit(word, type=type)
        if isinstance(then, nn.Module):
            await then.acall()
        elif then is not None:
            raise then
        return "".join(words)

    return speak


async def test_events_come_from_any_depth_with_their_paths():
    def threaded(x):
        mf.emit("thread")
        return x

    inline = nn.Lambda(lambda x: mf.emit("inline", type="note") or x, blocking=False)
    pipeline = nn.Sequential(says("a"), nn.Sequential(threaded, inline))
    assert await pipeline.acall() == "a"
    with mf.Tape() as tape:
        async with mf.astream(pipeline) as stream:
            events = [event async for event in stream]
    assert [event[:3] for event in events] == [
        ("delta", "a", "0"),
        ("progress", "thread", "1.0"),
        ("note", "inline", "1.1"),
    ]
    assert events[0].call_id == tape.find("0")[0].id
    assert stream.result == "a"


async def test_any_callable_can_be_streamed():
    def plain(a, b=""):
        mf.emit(a + b)
        return threading.current_thread() is threading.main_thread()

    assert await collect(plain, "x") == (["x"], False)
    assert await collect(lambda: says("y")()) == (["y"], "y")
    assert await collect(functools.partial(nn.Lambda(plain), b="z"), "x") == (["xz"], False)


async def test_a_failure_comes_after_the_events():
    async with mf.astream(says("a", "b", then=KeyError)) as stream:
        assert [(await anext(stream)).data for _ in range(2)] == ["a", "b"]
        with pytest.raises(KeyError):
            await anext(stream)
    with pytest.raises(KeyError):
        _ = stream.result


@pytest.mark.parametrize("in_thread", [False, True])
async def test_a_slow_reader_holds_the_producer_back_and_closing_frees_it(in_thread):
    sent, stopped = [], threading.Event()

    async def flood():
        try:
            for n in itertools.count():
                await mf.aemit(n)
                sent.append(n)
        finally:
            stopped.set()

    def flood_from_thread():
        try:
            for n in itertools.count():
                mf.emit(n)
                sent.append(n)
        finally:
            stopped.set()

    async with mf.astream(flood_from_thread if in_thread else flood, buffer=3) as stream:
        for read in range(3):
            await until(lambda read=read: len(sent) >= 3 + read)
            await anyio.sleep(0.005)
            assert len(sent) == 3 + read
            assert (await anext(stream)).data == read
    await until(stopped.is_set)
    with pytest.raises(StreamError, match="not finished"):
        _ = stream.result


async def test_emit_on_a_loop_stretches_the_buffer():
    burst = nn.Lambda(lambda: [mf.emit(n) for n in range(10)] and "done", blocking=False)
    assert await collect(burst, buffer=2) == (list(range(10)), "done")


async def leave_after_one(pipeline):
    async with mf.astream(pipeline) as stream:
        await anext(stream)
        await anyio.wait_all_tasks_blocked()


async def drop(pipeline):
    stream = await mf.astream(pipeline).__aenter__()
    await anext(stream)
    await anyio.wait_all_tasks_blocked()


async def close_from_another_task(pipeline):
    async with mf.astream(pipeline) as stream, anyio.create_task_group() as tasks:
        async for _ in stream:
            await anyio.wait_all_tasks_blocked()
            tasks.start_soon(stream.aclose)


async def cancel_the_reader(pipeline):
    with anyio.CancelScope() as scope:
        async with mf.astream(pipeline) as stream:
            async for _ in stream:
                await anyio.wait_all_tasks_blocked()
                scope.cancel()


async def relay(pipeline):
    async with mf.astream(pipeline) as stream:
        async for event in stream:
            yield event


async def close_a_generator_from_another_task(pipeline):
    generator = relay(pipeline)
    await anext(generator)
    await anyio.wait_all_tasks_blocked()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(generator.aclose)


async def drop_a_generator(pipeline):
    await anext(generator := relay(pipeline))
    await anyio.wait_all_tasks_blocked()
    del generator
    gc.collect()


WAYS_OUT = [
    leave_after_one,
    drop,
    close_from_another_task,
    cancel_the_reader,
    close_a_generator_from_another_task,
]


# Trio itself warns of every async generator that is dropped unfinished.
@pytest.mark.filterwarnings("ignore:Async generator .* was garbage collected:ResourceWarning")
@pytest.mark.parametrize("leave", [*WAYS_OUT, drop_a_generator])
async def test_however_a_stream_is_left_the_work_stops_quietly(leave, caplog):
    hang = Hang()
    await leave(nn.Timeout(says("a", then=hang), 60))
    await until(lambda: hang.stopped)
    await anyio.wait_all_tasks_blocked()
    assert (hang.started, caplog.records) == (1, [])


@pytest.mark.filterwarnings("ignore:Async generator .* was garbage collected:ResourceWarning")
@pytest.mark.parametrize("leave", [*WAYS_OUT, drop_a_generator])
async def test_however_a_stream_is_left_its_upstream_connection_closes(leave, server, caplog):
    async def announce():
        await until(lambda: server.requests)
        await mf.aemit("asked")

    server.handler = lambda exchange: None  # it never answers
    async with HTTP(server.url) as api:
        await leave(nn.Parallel(functools.partial(api.acall, "GET", "/"), announce))
        await until(lambda: not server.connections)
    assert (len(server.requests), caplog.records) == (1, [])


async def test_a_stream_left_at_once_starts_nothing():
    hang = Hang()
    async with mf.astream(hang):
        pass
    assert hang.started == 0


@pytest.mark.parametrize("flow", [nn.Fallback, lambda a, b: nn.Race(a, b, stagger=60)])
async def test_a_delta_commits_a_branch_and_progress_does_not(flow):
    assert await collect(flow(says("a", then=OSError), says("b"))) == (["a"], OSError)
    assert await collect(flow(says("a", type="progress", then=OSError), says("b"))) == (
        ["a", "b"],
        "b",
    )
    assert await flow(says("a", then=OSError), says("b")).acall() == "b"


async def test_a_delta_commits_every_enclosing_retry():
    twice = functools.partial(nn.Retry, attempts=2, backoff=0)
    assert await collect(twice(twice(says("a", then=OSError)))) == (["a"], OSError)
    assert await collect(twice(says("a", type="progress", then=OSError))) == (["a", "a"], OSError)


async def test_the_first_delta_decides_a_race():
    hang = Hang()
    for _ in range(5):
        events, result = await collect(nn.Race(hang, says(*"abc"), says(*"xyz")))
        assert result in ("abc", "xyz")
        assert events == list(result)
    assert hang.stopped == 5


async def test_an_abandoned_attempt_cannot_speak_later():
    started, go, done = threading.Event(), threading.Event(), threading.Event()

    def late():
        try:
            started.set()
            go.wait(30)
            mf.emit("late", type="delta")
        finally:
            done.set()

    async def give_up():
        await until(started.is_set)
        raise KeyError

    async def second():
        go.set()
        await until(done.is_set)
        return await says("b")()

    assert await collect(nn.Fallback(nn.Parallel(late, give_up), second)) == (["b"], "b")


async def test_an_inner_stream_keeps_its_events():
    async def shout():
        async with mf.astream(says("a")) as inner:
            async for event in inner:
                await mf.aemit(event.data.upper())

    assert await collect(shout) == (["A"], None)


async def test_misuse_is_explained():
    with pytest.raises(ArgumentError, match="buffer"):
        mf.astream(abs, buffer=0)
    with pytest.raises(UsageError, match="beside it"):
        mf.astream("text")
    stream = mf.astream(abs, 1)
    with pytest.raises(StreamError, match="async with"):
        await anext(stream)
    async with stream:
        with pytest.raises(StreamError, match="runs once"):
            await stream.__aenter__()
    assert await collect(says("a", type="two\nlines")) == ([], ArgumentError)


async def test_a_stray_cancellation_does_not_pass_for_the_end_of_the_stream():
    async def write():
        await mf.aemit("half", type="delta")
        raise asyncio.CancelledError  # as from awaiting a task that someone else cancelled

    async with mf.astream(write) as stream:
        assert (await anext(stream)).data == "half"
        with pytest.raises(StreamError, match="stopped by CancelledError"):
            await anext(stream)
