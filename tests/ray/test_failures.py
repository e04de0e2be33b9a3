"""What goes wrong on Ray's side: each names its cause and its fix, and says if a retry helps."""

import os
import signal
import subprocess
import sys

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, ReplicaError, UsageError
from msgflux.ray import Remote
from tests.ray.steps import Fragile, Hang, Unreadable, lines, note, wait_for
from tests.support import until

pytestmark = pytest.mark.ray


def test_a_killed_replica_gives_a_retryable_error(cluster, tmp_path):
    log = tmp_path / "log"

    def kill():
        wait_for(lambda: lines(log))
        os.kill(int(lines(log)[0]), signal.SIGKILL)

    with (
        Remote(Hang()) as step,
        pytest.raises(ReplicaError, match=r"Hang was lost in mid-call.*nn.Retry") as caught,
    ):
        nn.Parallel(lambda: step(log), kill)()
    assert caught.value.retryable


@pytest.mark.parametrize("replicas", [1, 2])
def test_under_retry_all_items_finish_and_the_replica_has_the_current_weights(
    cluster, tmp_path, replicas
):
    model = Fragile(tmp_path / "fuse")
    with Remote(model, replicas=replicas) as step:
        assert step(5).item() == 5
        model.weight.assign(3.0)
        note(model.fuse, 400)
        with mf.Tape() as tape:
            results = nn.Map(nn.Retry(step))(range(1000))
        assert [y.item() for y in results] == [3 * n for n in range(1000)]
        assert {entry.error.type for entry in tape.entries if entry.error} == {"ReplicaError"}


def test_a_replica_that_may_not_restart_is_not_worth_a_retry(cluster, tmp_path):
    note(tmp_path / "fuse", 1)
    with Remote(Fragile(tmp_path / "fuse"), max_restarts=0) as step:
        with pytest.raises(ReplicaError, match="max_restarts") as caught:
            step(1)
        assert caught.value.in_doubt
        assert not caught.value.retryable
        with pytest.raises(ReplicaError, match="max_restarts") as caught:
            step(1)
        assert not caught.value.in_doubt  # there was no replica to begin it
        step.close()
        assert step(1).item() == 1


def test_closing_ends_the_actors_and_their_calls(cluster, tmp_path):
    step, log = Remote(Hang()), tmp_path / "log"

    def close(log):
        wait_for(lambda: lines(log))
        step.close()

    with pytest.raises(ReplicaError, match="was closed"):
        nn.Parallel(nn.Retry(step), close)(log)
    wait_for(lambda: not os.path.exists(f"/proc/{lines(log)[0]}"))


def test_the_replicas_that_are_left_take_over(cluster, tmp_path):
    note(tmp_path / "fuse", 1)
    with Remote(Fragile(tmp_path / "fuse"), replicas=2, max_restarts=0) as step, mf.Tape() as tape:
        assert [nn.Retry(step, backoff=0)(n).item() for n in (1, 2)] == [1, 2]
    assert [e.status for e in tape.entries if e.name == "Remote"] == ["error", "ok", "ok"]


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_replica_that_restarts_between_two_events_is_lost(cluster, tmp_path):
    log = tmp_path / "log"
    async with Remote(Hang()) as step, mf.astream(step, log, 10_000, buffer=1) as stream:
        await anext(stream)
        await until(lambda: len(lines(f"{log}.sent")) >= 64)
        os.kill(int(lines(log)[0]), signal.SIGKILL)
        step.step = nn.Lambda(abs)
        assert await nn.Retry(step).acall(-1) == 1
        with pytest.raises(ReplicaError, match="Hang was lost in mid-call") as caught:
            async for _ in stream:
                pass
    assert caught.value.retryable


def no_environment(ray, folder):
    return {"runtime_env": {"working_dir": (folder / "none.zip").as_uri()}}


def no_code(ray, folder):
    (folder / "anyio.py").write_text("raise ImportError('no anyio here')")
    return {"runtime_env": {"env_vars": {"PYTHONPATH": str(folder)}}}


def no_place(ray, folder):
    on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    return {"scheduling_strategy": on_node(ray.NodeID.from_random().hex(), soft=False)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (no_environment, r"runtime_env cannot be set up\. Correct.*none\.zip"),
        (no_code, r"failed while it was starting\. Install msgflux.*no anyio here"),
        (no_place, r"no node fits its actor options\. Check its scheduling_strategy"),
    ],
)
def test_a_replica_that_cannot_start_says_why_every_time(cluster, tmp_path, options, message):
    with Remote(str, replicas=2, **options(cluster, tmp_path)) as step:
        for _ in range(3):
            with pytest.raises(ReplicaError, match=f"(?s)replica of str .*{message}") as caught:
                step(1)
            assert not caught.value.retryable
            assert not caught.value.in_doubt


def test_replicas_that_have_no_room_are_reported(cluster, monkeypatch, caplog):
    monkeypatch.setattr("msgflux.ray._monitor._PATIENCE", 0.1)
    with Remote(abs, replicas=2, num_cpus=100):
        wait_for(lambda: "2 of 2 replicas of abs have not started" in caplog.text)
    assert "fewer replicas or resources" in caplog.text


@pytest.mark.parametrize(
    "options", [{"num_cpu": 1}, {"num_cpus": "1"}, {"runtime_env": {"env_vars": {"A": 1}}}]
)
def test_options_that_ray_refuses_are_named(cluster, options):
    with pytest.raises(ArgumentError, match=rf"actor options \({next(iter(options))}\).*Ray says"):
        Remote(str, **options)(1)


def test_a_start_that_fails_halfway_leaves_no_actor(cluster):
    with pytest.raises(ArgumentError, match=r"each replica gets alike.*already taken"):
        Remote(str, replicas=2, name="one", lifetime="detached")(1)
    wait_for(lambda: not cluster.util.list_named_actors())


@pytest.fixture
def lose_weights(cluster, monkeypatch):
    """Has an actor own what is put in the object store, so that killing it loses that."""

    @cluster.remote
    class Owner:
        def put(self, data):
            return [sys.modules["ray"].put(data)]

    owner, put = Owner.remote(), cluster.put
    monkeypatch.setattr(cluster, "put", lambda data: cluster.get(owner.put.remote(data))[0])

    def lose():
        cluster.put = put
        pid = cluster.get(owner.__ray_call__.remote(lambda _: os.getpid()))
        cluster.kill(owner)
        wait_for(lambda: not os.path.exists(f"/proc/{pid}"))

    return lose


def test_lost_weights_are_stored_again_but_not_for_backward(cluster, tmp_path, lose_weights):
    model = Fragile(tmp_path / "fuse")
    with Remote(model) as step:
        with mf.Tape(grad=True) as tape:
            y = step(3)
        lose_weights()
        note(model.fuse, 5)
        with pytest.raises(ReplicaError, match="lost in mid-call"):
            step(5)  # so that the replica has to fetch them again
        with pytest.raises(ReplicaError, match=r"lost the weights of Fragile.*nn.Retry") as caught:
            step(5)
        assert caught.value.retryable
        assert step(5).item() == 5
        with pytest.raises(ReplicaError, match="Run the forward pass again") as caught:
            tape.backward(y)
        assert not caught.value.retryable


@pytest.mark.parametrize("where", ["weights", "arguments"])
@pytest.mark.parametrize(
    ("kind", "message"),
    [("ObjectStoreFullError", "no room.*object_store_memory"), ("RaySystemError", "Ray's logs")],
)
def test_other_errors_of_rays_are_no_lost_replica(
    cluster, remote, monkeypatch, where, kind, message
):
    def fail(*_, **__):
        raise getattr(cluster.exceptions, kind)("the reason")

    target = (cluster, "put") if where == "weights" else (cluster.actor.ActorMethod, "remote")
    with monkeypatch.context() as patch:
        patch.setattr(*target, fail)
        with pytest.raises(ReplicaError, match=f"{message}.*the reason") as caught:
            remote(abs)(-1)
    assert not caught.value.retryable
    assert not caught.value.in_doubt
    assert remote(abs)(-1) == 1


def test_what_cannot_be_unpickled_names_the_fix_in_either_direction(remote):
    holder = nn.Lambda(abs)
    holder.held = Unreadable()
    for step, args in [(holder, [1]), (holder, [1]), (str, [Unreadable()]), (Unreadable, [])]:
        with pytest.raises(UsageError, match=r"a_package_that_is_missing.*the same code"):
            remote(step)(*args)


def test_backward_after_close_starts_no_replica(cluster, tmp_path):
    with Remote(Fragile(tmp_path / "fuse"), name="trained") as step, mf.Tape(grad=True) as tape:
        y = step(3)
    wait_for(lambda: not cluster.util.list_named_actors())
    with pytest.raises(ReplicaError, match=r"Remote\(Fragile\).*closed.*backward first") as caught:
        tape.backward(y)
    assert not caught.value.retryable
    assert not cluster.util.list_named_actors()


def test_backward_gives_up_on_a_step_that_always_kills_its_replica(cluster, tmp_path):
    def once(x):
        note(tmp_path / "log")
        return x * 2 if len(lines(tmp_path / "log")) == 1 else os._exit(1)

    for options, message, runs in [({}, "3 times", 4), ({"max_restarts": 0}, "max_restarts", 2)]:
        with Remote(once, **options) as step:
            with mf.Tape(grad=True) as tape:
                y = step(mf.tensor(1.0, requires_grad=True))
            with pytest.raises(ReplicaError, match=message):
                tape.backward(y)
        assert len(lines(tmp_path / "log")) == runs
        (tmp_path / "log").unlink()


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_nothing_is_asked_of_ray_once_it_is_down(cluster, remote, tmp_path, monkeypatch):
    """Ray would start itself again."""
    with mf.Tape(grad=True) as tape:
        y = await remote(Fragile(tmp_path / "fuse")).acall(3)
    async with mf.astream(remote(Hang()), tmp_path / "log", 10_000, buffer=1) as stream:
        await anext(stream)
        monkeypatch.setattr(cluster, "is_initialized", lambda: False)
        monkeypatch.delattr(cluster.actor.ActorMethod, "remote")
        with pytest.raises(ReplicaError, match="or Ray shut down, while this call"):
            async for _ in stream:
                pass
    with pytest.raises(ReplicaError, match="or Ray shut down, since the forward pass"):
        tape.backward(y)


SHUTDOWN = """
import asyncio, threading, ray
from msgflux.errors import ReplicaError
from msgflux.ray import Remote

async def main():
    step = Remote(asyncio.sleep)
    call = asyncio.create_task(step.acall(1000))
    await step.acall(0)
    for _ in range(8):  # so that some thread of theirs wakes while Ray goes down
        with Remote(str, num_cpus=100):
            await asyncio.sleep(0.03)
    ray.shutdown()
    try:
        await call
    except ReplicaError as error:
        print(error)

ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=2**27)
asyncio.run(main())
for thread in threading.enumerate():
    if thread.name == "msgflux Remote":
        thread.join()
print("running:", ray.is_initialized())
"""


def test_a_shutdown_ends_the_calls_that_await_an_answer_and_nothing_else(cluster):
    """Ray never answers them."""
    done = subprocess.run(
        [sys.executable, "-c", SHUTDOWN], capture_output=True, text=True, timeout=100, check=True
    )
    assert "or Ray shut down, while this call" in done.stdout
    assert "running: False" in done.stdout
