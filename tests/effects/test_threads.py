"""Calls follow their work into the user's own threads."""

import asyncio
import contextvars
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import EffectError
from tests.support.effects import App, Service

X = np.array([1.0, 2.0, 3.0])


def in_a_pool(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def in_a_thread_pool(work):
    with ThreadPool(1) as pool:
        return pool.apply(work)


def in_an_executor(work):
    async def run():
        return await asyncio.get_running_loop().run_in_executor(None, work)

    return asyncio.run(run())


def in_a_thread(work):
    class Worker(threading.Thread):
        def run(self):
            self.result = work()

    (worker := Worker()).start()
    worker.join()
    return worker.result


hand_over = pytest.mark.parametrize(
    "hand_over", [in_a_pool, in_a_thread_pool, in_an_executor, in_a_thread]
)


@hand_over
def test_a_call_there_is_recorded_and_answered(record, hand_over):
    app = App(lambda self: hand_over(lambda: self.mail("a")), mail=Service())
    tape = record(app)
    assert [entry.path for entry in tape.entries] == ["", "mail"]
    assert (tape.replay(app), app.mail.calls) == ("a#1", ["a"])


@hand_over
def test_gradients_flow_through_it(hand_over):
    def loss(w):
        return hand_over(lambda: np.sum(w * X))

    assert mf.grad(loss)(X).tolist() == X.tolist()
    encoder = nn.Linear(3, 1, dtype=np.float64)
    with mf.Tape(grad=True):
        total = hand_over(lambda: np.stack([encoder(X), encoder(X)])).sum()
    total.backward()
    assert encoder.weight.grad.tolist() == [(2 * X).tolist()]


@hand_over
def test_it_is_refused_to_cut_a_gradient_there(hand_over):
    def cut(rows):
        with pytest.raises(mf.errors.GradientError):
            np.array(rows)
        return True

    encoder = nn.Linear(3, 1)
    with mf.Tape(grad=True):
        assert hand_over(lambda: cut([encoder(X), encoder(X)]))


@hand_over
def test_no_other_context_variable_goes_along(hand_over):
    own = contextvars.ContextVar("own", default="unset")
    own.set("set")
    expected = hand_over(own.get)
    with mf.ExecutionContext(metadata={"user": "u1"}):
        assert hand_over(lambda: (mf.metadata()["user"], own.get())) == ("u1", expected)


def test_a_worker_keeps_nothing_between_jobs():
    with ThreadPoolExecutor(1) as pool:
        with mf.ExecutionContext(metadata={"user": "u1"}), mf.Tape() as tape:
            assert pool.submit(mf.metadata).result() == {"user": "u1"}
        assert pool.submit(mf.metadata).result() == {}
        pool.submit(Service(), 1).result()
    assert tape.entries == []


def test_a_thread_pool_that_one_request_started_serves_each_with_its_own_metadata():
    def user(_):
        return mf.metadata()["user"]

    with mf.ExecutionContext(metadata={"user": "u1"}), ThreadPool(1) as pool:
        with mf.ExecutionContext(metadata={"user": "u2"}):
            assert pool.map(user, [0]) == [*pool.imap(func=user, iterable=[0])] == ["u2"]
        assert contextvars.Context().run(pool.apply, mf.metadata) == {}


class Outbox:
    """A library's worker, which starts on first use."""

    def __init__(self):
        self.jobs, self.results, self.thread = queue.Queue(), queue.Queue(), None

    def run(self, job):
        if self.thread is None:
            self.thread = threading.Thread(target=self.work, daemon=True)
            self.thread.start()
        self.jobs.put(job)
        return self.results.get(timeout=10)

    def work(self):
        while job := self.jobs.get():
            self.results.put(job())


@pytest.fixture
def outbox():
    yield (outbox := Outbox())
    outbox.jobs.put(None)
    outbox.thread.join()


def test_a_thread_loses_each_context_when_its_block_ends(outbox):
    with mf.ExecutionContext(metadata={"app": "shop"}):
        with mf.ExecutionContext(metadata={"user": "u1"}, deps=["u1's session"]):
            assert outbox.run(lambda: mf.dependency(str)) == "u1's session"
        assert outbox.run(mf.metadata) == {"app": "shop"}
        assert outbox.run(lambda: in_a_thread(mf.metadata)) == {"app": "shop"}
    assert outbox.run(mf.metadata) == {}
    assert outbox.run(nn.Fallback(lambda: mf.dependency(str), lambda: "none")) == "none"


@pytest.mark.parametrize("flow", [nn.Fallback, nn.Race])
def test_a_thread_of_a_branch_that_was_given_up_makes_no_effect_later(outbox, flow):
    send = Service()
    flow(nn.Sequential(outbox.run, Service(OSError(), idempotent=True)), nn.Sequential(slowly))(int)
    refusal = outbox.run(lambda: pytest.raises(EffectError, send, "late"))  # noqa: RUF061
    assert (refusal.match("had been given up"), send.calls) == (True, [])


def slowly(_):
    time.sleep(0.1)


def test_a_tape_knows_of_a_thread_that_made_a_call_after_it_had_ended(outbox):
    app = App(lambda self: outbox.run(int) or 1 / 0, send=Service())
    with mf.Tape(values=True) as tape, pytest.raises(ZeroDivisionError):
        app()
    outbox.run(lambda: app.send("late"))
    app.body = lambda self: self.send("late")
    with pytest.raises(mf.ReplayMismatch, match="ran on, unseen"):
        tape.resume(app)


def test_the_callbacks_and_generators_of_pools_are_followed_too(record):
    def body(self):
        with ThreadPool(1) as pool:
            pool.apply_async(int, callback=self.send).get()
            list(pool.imap(str, (self.send(n) for n in [1])))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(slowly, 0).add_done_callback(lambda _: self.send(2))

    app = App(body, send=Service())
    record(app).replay(app)
    assert app.send.calls == [0, 1, 2]
