"""Work that has made no call when its tape ends may yet make an effect. No resume repeats that."""

import asyncio
import contextvars
import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool

import anyio
import pytest

import msgflux as mf
from msgflux.errors import ReplayMismatch
from msgflux.observe import FlightRecorder, TapeStore
from tests.support.effects import App, AsyncApp, Service, reloaded


@pytest.fixture(params=[False] if sys.platform == "win32" else [False, True], ids=str)
def anyio_backend(request):
    return "asyncio", {"use_uvloop": request.param}


def desk(body, kind=AsyncApp):
    return kind(body, look=Service(KeyError(), idempotent=True), send=Service())


async def saved_failure(app, folder):
    with mf.Tape(values=True) as tape, pytest.raises(KeyError):
        await app.acall()
    return reloaded(tape, folder)


async def in_a_task(self, go):
    await asyncio.to_thread(go.wait)
    await self.send.acall("ann")


async def in_a_thread(self, go):
    await asyncio.to_thread(lambda: go.wait() and self.send("ann"))


async def in_a_task_of_a_task(self, go):
    await asyncio.ensure_future(in_a_task(self, go))


@pytest.mark.anyio
@pytest.mark.parametrize("later", [in_a_task, in_a_thread, in_a_task_of_a_task])
async def test_what_a_failed_gather_leaves_stops_a_resume_from_the_recorder(later, tmp_path):
    async def body(self):
        tasks.append(asyncio.create_task(later(self, go)))
        await asyncio.gather(tasks[-1], self.look.acall())

    go, tasks, app = threading.Event(), [], desk(body)
    recorder = FlightRecorder(tmp_path, values=True)
    with mf.ExecutionContext(hooks=[recorder]), pytest.raises(KeyError):
        await app.acall()
    recorder.close()
    go.set()
    await tasks[0]
    [tape] = TapeStore(tmp_path).find()
    with pytest.raises(ReplayMismatch, match="ran on, unseen"):
        await tape.aresume(app)
    assert app.send.calls == ["ann"]


@pytest.mark.anyio
async def test_so_does_a_modules_call_in_a_task_that_has_not_begun(tmp_path):
    async def body(self):
        tasks.append(asyncio.create_task(self.send.acall("ann")))
        self.look()
        await tasks[-1]

    tasks, app = [], desk(body)
    tape = await saved_failure(app, tmp_path)
    await tasks[0]
    with pytest.raises(ReplayMismatch, match="ran on, unseen"):
        await tape.aresume(app)
    assert app.send.calls == ["ann"]


@pytest.mark.anyio
@pytest.mark.parametrize(
    "to_thread",
    [asyncio.to_thread, lambda job: anyio.to_thread.run_sync(job, abandon_on_cancel=True)],
    ids=["asyncio", "anyio"],
)
async def test_so_does_the_thread_of_a_task_that_has_given_up_on_it(to_thread, tmp_path):
    async def body(self):
        job = asyncio.create_task(to_thread(lambda: began.set() or later(self)))
        await asyncio.to_thread(began.wait)
        try:
            await self.look.acall()
            await job
        finally:
            job.cancel()
            await asyncio.wait([job])

    def later(self):
        go.wait()
        self.send("ann")
        sent.set()

    began, go, sent = (threading.Event() for _ in range(3))
    app = desk(body)
    tape = await saved_failure(app, tmp_path)
    go.set()
    await asyncio.to_thread(sent.wait)
    with pytest.raises(ReplayMismatch, match="ran on, unseen"):
        await tape.aresume(app)
    assert app.send.calls == ["ann"]


async def releases(self):
    try:
        await asyncio.sleep(60)
    finally:
        await self.send.acall("ann")


async def awaits_one_that_releases(self):
    await releases(self)


async def reads_one_that_releases(self):
    async def items():
        yield await releases(self)

    await anext(items())


@pytest.mark.anyio
@pytest.mark.parametrize("hold", [releases, awaits_one_that_releases, reads_one_that_releases])
async def test_so_does_a_cancelled_task_that_has_yet_to_clean_up(hold, tmp_path):
    async def body(self):
        tasks.append(asyncio.create_task(hold(self)))
        await asyncio.sleep(0)
        tasks[-1].cancel()
        self.look()
        await asyncio.wait(tasks)

    tasks, app = [], desk(body)
    tape = await saved_failure(app, tmp_path)
    await asyncio.wait(tasks)
    with pytest.raises(ReplayMismatch, match="ran on, unseen"):
        await tape.aresume(app)
    assert app.send.calls == ["ann"]


@pytest.fixture(params=["thread", "timer", "daemon", "executor", "apply_async", "imap"])
def start(request):
    """Starts a job, and gives the function that waits for it."""

    def start(job):
        match request.param:
            case "executor":
                return executor.submit(job).result
            case "apply_async":
                return pool.apply_async(job).get
            case "imap":
                results = pool.imap(lambda _: job(), [1])
                return lambda: list(results)
            case "timer":
                thread = threading.Timer(0, job)
            case _:
                thread = threading.Thread(target=job, daemon=request.param == "daemon")
        thread.start()
        return thread.join

    with ThreadPoolExecutor() as executor, ThreadPool(1) as pool:
        yield start


def test_so_does_a_thread_or_a_job(start, record):
    def later():
        go.wait(10)
        with suppress(ReplayMismatch):  # which still reaches the resume's caller
            app.send("ann")

    def body(self):
        waits.append(start(later))
        self.look()
        waits[-1]()

    go, waits, app = threading.Event(), [], desk(body, App)
    tape = record(app, fails=KeyError)
    go.set()
    waits[0]()
    with pytest.raises(ReplayMismatch, match="ran on, unseen"):
        tape.resume(app)
    assert app.send.calls == ["ann"]


def test_one_that_has_finished_does_not(start, record):
    def body(self):
        waits.append(start(int))
        waits[-1]()
        self.look()
        return self.send("ann")

    waits, app = [], desk(body, App)
    assert record(app, fails=KeyError).resume(app) == "ann#1"


async def finished():
    await (task := asyncio.create_task(asyncio.sleep(0)))
    return task


async def cancelled():
    async def heartbeat():
        while True:
            await asyncio.sleep(60)

    task = asyncio.create_task(heartbeat())
    await asyncio.sleep(0)
    task.cancel()
    return task


async def called_off():
    timer = threading.Timer(60, int)
    timer.start()
    timer.cancel()


async def in_a_fresh_context():
    return asyncio.create_task(asyncio.sleep(60), context=contextvars.Context())


async def idle_workers():
    await anyio.to_thread.run_sync(int)
    await asyncio.to_thread(int)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "work", [finished, cancelled, called_off, in_a_fresh_context, idle_workers]
)
async def test_nor_does_work_that_has_no_effect_to_come(work, tmp_path):
    async def body(self):
        kept.append(await work())
        self.look()
        return self.send("ann")

    kept, app = [], desk(body)
    tape = await saved_failure(app, tmp_path)
    assert await tape.aresume(app) == "ann#1"
    for task in filter(None, kept):
        task.cancel()


def test_nor_do_the_threads_of_a_process_pool(record):
    def body(self):
        pool.submit(int).result()
        self.look()
        return self.send("ann")

    app = desk(body, App)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert record(app, fails=KeyError).resume(app) == "ann#1"


@pytest.mark.anyio
async def test_nor_does_the_work_of_an_observer_or_of_another_request(tmp_path):
    class Ships(mf.ForwardHooks):
        def on_forward_begin(self, call):
            tasks.append(asyncio.create_task(asyncio.sleep(60)))

    async def other(self):
        tasks.append(asyncio.create_task(asyncio.sleep(60)))

    async def body(self):
        await asyncio.sleep(0.01)
        self.look()
        return self.send("ann")

    async def other_request():
        with mf.Tape(values=True):
            await AsyncApp(other).acall()

    tasks, app = [], desk(body)
    with mf.ExecutionContext(hooks=[Ships()]):
        tape, _ = await asyncio.gather(saved_failure(app, tmp_path), other_request())
    assert await tape.aresume(app) == "ann#1"
    for task in tasks:
        task.cancel()
