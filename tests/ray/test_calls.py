import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import anyio
import numpy as np
import pydantic
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import EventLoopError, OperationError, UsageError
from tests.ray.steps import Counted, Hang, Meet, Refused, lines, network, note, wait_for
from tests.support import until

pytestmark = pytest.mark.ray

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def test_a_plain_call_equals_the_local_one(remote):
    model = network()
    np.testing.assert_array_equal(remote(model)(X).value(), model(X).value())
    assert remote(lambda a, *, b: (a + b, os.getpid() != a))(os.getpid(), b=0) == (
        os.getpid(),
        True,
    )


@pytest.mark.anyio
async def test_calls_go_to_the_least_busy_replica(remote, tmp_path):
    step = remote(Meet(tmp_path / "log"))
    assert [y.item() for y in await nn.Map(step).acall([1, 2])] == [2, 4]
    assert len(set(lines(tmp_path / "log"))) == 2
    with pytest.raises(EventLoopError, match="acall"):
        step(1)


def test_so_do_plain_calls_from_threads(remote, tmp_path):
    with ThreadPoolExecutor(2) as threads:
        assert [y.item() for y in threads.map(remote(Meet(tmp_path / "log")), [1, 2])] == [2, 4]
    assert len(set(lines(tmp_path / "log"))) == 2


def test_a_version_travels_once(remote, tmp_path):
    model = network()
    model.counted = Counted(tmp_path / "log")
    step = remote(model)
    for version in (1, 2):
        for _ in range(3):
            nn.Map(step)([X] * 8)
        assert len(lines(tmp_path / "log")) == 2 * version
        model.load_state_dict(network().state_dict())


def test_replicas_follow_changes_inside_attributes(remote, tmp_path):
    class Rules(pydantic.BaseModel, validate_assignment=True):
        most: int = 1
        _least: int = 0

    class Plain:
        def show(self):
            return vars(self)

    class Shows(nn.Module):
        def __init__(self):
            self.show = partial(Plain().show)
            self.table, self.large = {"a": [1], "b": []}, dict.fromkeys(range(20_000))
            self.options = SimpleNamespace(pair=({1}, deque()), rules=Rules())
            self.table["itself"] = self.table
            self.counted, self.logger = Counted(tmp_path / "log"), logging.getLogger("shows")

        def forward(self):
            return repr((self.table, self.options, self.show(), self.options.rules._least)), len(
                self.large
            )

    model = Shows()
    step = remote(model)
    changes = [
        lambda: None,
        lambda: model.table.update(c=1),
        lambda: model.table.update(c=True),
        lambda: model.table["b"].append(model.table["a"].pop()),
        lambda: model.options.pair[0].add(2),
        lambda: model.options.pair[1].append(2),
        lambda: setattr(model.options, "new", 1),
        lambda: setattr(model.options.rules, "most", 2),
        lambda: setattr(model.options.rules, "_least", 2),
        lambda: model.show().update(level=2),
        lambda: model.large.update(new=1),
    ]
    for change in changes:
        change()
        model.logger.setLevel("INFO")
        for level in range(3):
            assert step() == model()
            model.logger.isEnabledFor(level)  # which fills a cache that does not travel
    assert len(lines(tmp_path / "log")) <= 2 * len(changes)  # once to each replica


def test_replicas_follow_weights_buffers_modes_and_hooks(remote):
    class Shows(nn.Module):
        def __init__(self):
            self.weights = [nn.Parameter(1.0)]
            self.register_buffer("label", "a")

        def forward(self):
            return self.weights[0].item(), self.label, self.training

    model = Shows().train()
    step = remote(model)
    assert step() == (1, "a", True)
    step.load_state_dict({"weights.0": np.array(2.0), "label": "b"})
    assert step() == (2, "b", True)
    model.weights[0] = nn.Parameter(3.0)
    assert step() == (3, "b", True)
    model.eval()
    assert step() == (3, "b", False)
    with model.register_forward_hook(lambda *_: "hooked"):
        assert step() == "hooked"
    assert step() == (3, "b", False)


def test_errors_come_back_as_their_own_class(remote, tmp_path):
    def refuse():
        raise Refused(code=7, lock=threading.Lock())

    with pytest.raises(Refused) as caught:
        remote(refuse)()
    assert (type(caught.value), str(caught.value)) == (Refused, "refused with 7")
    assert caught.value.code == 7
    assert "in refuse" in caught.value.__notes__[-1]
    with pytest.raises(FileNotFoundError) as missing:
        remote(os.stat)(str(tmp_path / "none"))
    assert (missing.value.errno, missing.value.filename) == (2, str(tmp_path / "none"))


def test_a_class_that_travels_by_value_comes_back_unchanged(remote):
    rates = [1]

    class Priced(Exception):
        def rate(self):
            return rates[0]

    def refuse():
        raise Priced

    def make():
        return type("New", (), {"rate": lambda self: 7})()

    result = remote(lambda: Priced())()
    with pytest.raises(Priced) as caught:
        remote(refuse)()
    rates[0] = 2
    assert [one.rate() for one in (Priced(), result, caught.value)] == [2, 2, 2]
    assert remote(make)().rate() == 7


def test_what_cannot_be_pickled_is_named(remote):
    model = network()
    model[0].lock = threading.Lock()
    with pytest.raises(UsageError, match=r"because of Sequential\.0\.lock.*__getstate__"):
        remote(model)(X)
    for lock in (threading.Lock(), multiprocessing.Lock()):
        with pytest.raises(UsageError, match=r"An argument of str.*plain data"):
            remote(str)(lock)
    with pytest.raises(UsageError, match="result cannot be pickled"):
        remote(lambda: threading.Lock())()


def test_an_argument_that_fails_lazily_is_not_blamed_on_pickling(remote):
    with mf.Tape(lazy=True), pytest.raises(OperationError):
        remote(str)(np.linalg.inv(mf.tensor(np.zeros((2, 2)))))


def test_a_module_with_a_state_of_its_own_kind_is_named_as_a_whole(remote):
    class Own(nn.Module):
        def __getstate__(self):
            return [threading.Lock()]

    with pytest.raises(UsageError, match=r"Own cannot be pickled, so.*__getstate__"):
        remote(Own())()


@pytest.mark.anyio
async def test_an_event_that_cannot_be_pickled_ends_the_call(remote, tmp_path):
    async def speak(log):
        try:
            await mf.aemit(threading.Lock())
            await anyio.sleep_forever()
        finally:
            note(log)

    async with mf.astream(remote(speak), tmp_path / "log") as stream:
        with pytest.raises(UsageError, match="An event cannot be pickled"):
            await anext(stream)
    await until(lambda: lines(tmp_path / "log"))


@pytest.mark.anyio
@pytest.mark.parametrize("from_thread", [False, True])
async def test_cancelling_the_caller_cancels_the_replica(remote, tmp_path, from_thread):
    step, log = remote(Hang()), tmp_path / "log"
    caller = nn.Lambda(lambda log: step(log)) if from_thread else step
    async with anyio.create_task_group() as group:
        group.start_soon(caller.acall, log)
        await until(lambda: lines(log))
        group.cancel_scope.cancel()
    await until(lambda: "stopped" in lines(log))


@pytest.mark.anyio
async def test_calls_avoid_a_replica_whose_cancelled_step_runs_on(remote, tmp_path):
    log = tmp_path / "log"

    def work(long):
        if long:
            note(log, os.getpid())
            wait_for(lambda: "enough" in lines(log))
        return os.getpid()

    step = remote(work)
    async with anyio.create_task_group() as group:
        group.start_soon(step.acall, True)
        await until(lambda: lines(log))
        group.cancel_scope.cancel()
    used = {await step.acall(False) for _ in range(20)}
    note(log, "enough")
    assert int(lines(log)[0]) not in used


def test_calls_avoid_a_replica_that_hangs(remote):
    step = remote(lambda _: os.getpid())
    nn.Map(step)(range(2))
    hung = step(0)
    os.kill(hung, signal.SIGSTOP)
    try:
        with pytest.raises(TimeoutError):
            nn.Timeout(nn.Map(step), 0.5)(range(4))
        assert hung not in nn.Timeout(nn.Map(step), 30)(range(2))
    finally:
        os.kill(hung, signal.SIGCONT)
    wait_for(lambda: hung in nn.Map(step)(range(2)))


@pytest.mark.anyio
async def test_a_call_ends_even_if_ray_drops_its_cancellation(
    cluster, remote, tmp_path, monkeypatch
):
    monkeypatch.setattr(cluster, "cancel", lambda _: None)
    log = tmp_path / "log"
    async with anyio.create_task_group() as group:
        group.start_soon(remote(Hang()).acall, log)
        await until(lambda: lines(log))
        group.cancel_scope.cancel()
    await until(lambda: "stopped" in lines(log))


@pytest.mark.anyio
async def test_a_cancelled_call_may_await_in_its_cleanup(remote, tmp_path):
    async def tidy(log):
        try:
            note(log)
            await anyio.sleep_forever()
        finally:
            await anyio.sleep(0.3)  # past the moment at which a second cancellation would come
            note(log, "tidied")

    log = tmp_path / "log"
    async with anyio.create_task_group() as group:
        group.start_soon(remote(tidy).acall, log)
        await until(lambda: lines(log))
        group.cancel_scope.cancel()
    await until(lambda: "tidied" in lines(log))


@pytest.mark.anyio
@pytest.mark.parametrize("streaming", [False, True])
async def test_a_call_that_arrives_after_its_cancellation_never_starts(
    cluster, remote, tmp_path, monkeypatch, streaming
):
    """Ray keeps no order among the calls of an async actor."""
    step, log, held, sent = remote(note), tmp_path / "log", [], []
    send = cluster.actor.ActorMethod.remote

    def hold_the_first(method, *args):
        if held:
            sent.append(send(method, *args))
            return sent[-1]
        held.extend([method, *args])
        return never

    async def call():
        if not streaming:
            await step.acall(log)
        async with mf.astream(step, log):
            await anyio.sleep_forever()

    never = cluster.remote(num_cpus=100)(lambda: None).remote()
    with monkeypatch.context() as patch:
        patch.setattr(cluster.actor.ActorMethod, "remote", hold_the_first)
        async with anyio.create_task_group() as group:
            group.start_soon(call)
            await until(lambda: held)
            group.cancel_scope.cancel()
    cluster.get(sent)
    cluster.get(send(*held))
    assert not lines(log)


@pytest.mark.anyio
async def test_a_slow_reader_holds_the_replica_back_and_leaving_stops_it(remote, tmp_path):
    log = tmp_path / "log"
    async with mf.astream(remote(Hang()), log, 10_000, buffer=1) as stream:
        assert [(await anext(stream)).data for _ in range(100)] == list(range(100))
    await until(lambda: "stopped" in lines(log))
    assert len(lines(f"{log}.sent")) <= 100 + 1 + 2 * 64


@pytest.mark.anyio
async def test_a_delta_from_a_replica_commits_the_attempt(remote):
    def speak():
        mf.emit("a", type="delta")
        raise Refused(code=1)

    async with mf.astream(nn.Retry(remote(speak), backoff=0)) as stream:
        assert (await anext(stream)).data == "a"
        with pytest.raises(Refused):
            await anext(stream)
