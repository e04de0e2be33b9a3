"""The effects that a replica makes count for the caller's flow modules, keys and resumes."""

import socket
import subprocess
import sys
import threading

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ReplayMismatch, ReplicaError, UsageError
from msgflux.ray import Remote
from tests.ray.steps import Fragile, Hang, Visit, lines, note

pytestmark = pytest.mark.ray


class Send(nn.Module):
    """Notes its idempotency key. Then each call raises the next error, if that is not `None`."""

    external = True

    def __init__(self, log, *errors, idempotent=False):
        self.log, self.errors, self.idempotent, self.name = log, errors, idempotent, log.name

    @property
    def keys(self):
        return lines(self.log)

    def forward(self, x):
        note(self.log, mf.idempotency_key())
        for error in self.errors[len(self.keys) - 1 :][:1]:
            if error is not None:
                raise error
        return x


def fragile(folder):
    """Passes on the number 1, but kills its replica the first time."""
    note(folder / "fuse", 1)
    return nn.Sequential(Fragile(folder / "fuse"), int)


def retried(step):
    return nn.Retry(step, backoff=0)


def failed_run(pipeline, error):
    with mf.Tape(values=True) as tape, pytest.raises(error):
        pipeline(1)
    return tape


@pytest.mark.parametrize("in_tree", [True, False])
@pytest.mark.parametrize(("error", "had"), [(None, "had"), (TimeoutError, "may have had")])
def test_no_attempt_follows_an_effect(remote, tmp_path, error, had, in_tree):
    charge = Send(tmp_path / "charge", error)
    step = nn.Sequential(charge, Send(tmp_path / "ship", ConnectionError))
    with pytest.raises(error or ConnectionError) as caught:
        retried(remote(step if in_tree else lambda x: step(x)))(1)
    assert f"since Remote {had} its effect" in caught.value.__notes__[-1]
    assert len(charge.keys) == 1


@pytest.mark.parametrize(("error", "idempotent"), [(ConnectionError, False), (TimeoutError, True)])
def test_an_attempt_that_may_be_repeated_is_with_the_same_key(remote, tmp_path, error, idempotent):
    charge = Send(tmp_path / "charge", error, idempotent=idempotent)
    pipeline = retried(remote(charge))
    assert (pipeline(1), pipeline(1)) == (1, 1)
    first, again, next_run = charge.keys
    assert first == again != next_run


def test_equal_calls_in_one_run_have_keys_of_their_own(remote, tmp_path):
    charge = Send(tmp_path / "charge")
    step = remote(nn.Map(charge))
    retried(nn.Sequential(step, step))([1, 1])
    assert len(set(charge.keys)) == 4


def test_an_attempt_follows_a_lost_replica_only_if_all_is_idempotent(remote, tmp_path):
    charge = Send(tmp_path / "charge")
    with pytest.raises(ReplicaError) as caught:
        retried(remote(nn.Sequential(charge, fragile(tmp_path))))(1)
    assert caught.value.in_doubt
    assert len(charge.keys) == 1
    read = Send(tmp_path / "read", idempotent=True)
    assert retried(remote(nn.Sequential(read, fragile(tmp_path))))(1) == 1
    assert read.keys == read.keys[:1] * 2


def test_no_attempt_follows_a_call_that_was_cancelled(remote, tmp_path):
    class Slow(Hang):
        external = True

    with pytest.raises(TimeoutError) as caught:
        retried(nn.Timeout(remote(Slow()), 0.1))(tmp_path / "log")
    assert "may have had its effect" in caught.value.__notes__[-1]


@pytest.mark.anyio
async def test_a_call_that_an_event_cut_short_is_in_doubt(remote, tmp_path):
    charge = Send(tmp_path / "charge")
    pipeline = nn.Sequential(remote(nn.Sequential(charge, lambda _: mf.emit(threading.Lock()))))
    with mf.Tape(values=True) as tape, pytest.raises(UsageError, match="An event cannot"):
        async with mf.astream(pipeline, 1) as stream:
            await anext(stream)
    with pytest.raises(ReplayMismatch, match="is in doubt"):
        await tape.aresume(pipeline)
    assert len(charge.keys) == 1


def test_an_error_that_is_in_doubt_by_its_cause_stays_so(remote, tmp_path):
    def charge(x):
        note(tmp_path / "log")
        raise RuntimeError from TimeoutError()

    step = remote(charge)
    with pytest.raises(RuntimeError):
        retried(nn.Lambda(lambda x: step(x), external=True))(1)
    assert len(lines(tmp_path / "log")) == 1


def test_a_remote_that_is_itself_external_keeps_its_own_outcome(remote, tmp_path, monkeypatch):
    def charge(x):
        note(tmp_path / "log")
        raise TimeoutError

    pipeline = nn.Sequential(step := remote(charge))
    monkeypatch.setattr(step, "external", True)
    with pytest.raises(ReplayMismatch, match="is in doubt"):
        failed_run(pipeline, TimeoutError).resume(pipeline)
    assert len(lines(tmp_path / "log")) == 1


def test_after_an_effect_on_a_replica_a_fallback_makes_none(remote, tmp_path):
    charge, other = Send(tmp_path / "charge", *[TimeoutError] * 2), Send(tmp_path / "other")
    assert nn.Fallback(remote(charge), other, str)(1) == "1"
    assert not other.keys
    assert nn.Fallback(remote(Send(tmp_path / "refused", ConnectionError)), other, str)(1) == 1


@pytest.mark.parametrize("in_tree", [True, False])
def test_after_an_effect_here_a_fallback_makes_none_on_a_replica(remote, tmp_path, in_tree):
    charge, other = Send(tmp_path / "charge", TimeoutError), Send(tmp_path / "other")
    assert nn.Fallback(charge, remote(other if in_tree else lambda x: other(x)), str)(1) == "1"
    assert not other.keys


def test_a_later_branch_may_hold_an_effect_that_it_does_not_make(remote, tmp_path):
    step = remote(nn.Fallback(str, Send(tmp_path / "other")))
    assert nn.Fallback(Send(tmp_path / "charge", TimeoutError), step)(1) == "1"


def test_metadata_reaches_a_replica_but_dependencies_stay_behind(remote):
    with mf.ExecutionContext(metadata={"user": "ada"}, deps=[threading.Event()]):
        assert remote(lambda: mf.metadata()["user"])() == "ada"
        with pytest.raises(UsageError, match=r"No Event is among.*a Remote has none"):
            remote(lambda: mf.dependency(threading.Event))()


def test_a_replay_makes_no_effect_and_has_the_same_keys(remote, tmp_path):
    charge = Send(tmp_path / "charge")
    pipeline = nn.Sequential(remote(nn.Sequential(lambda _: mf.idempotency_key(), charge)))
    with mf.Tape(values=True) as tape:
        key = pipeline(1)
    assert tape.replay(pipeline) == tape.resume(pipeline) == key
    assert len(charge.keys) == 1


def test_rays_own_traffic_does_not_stop_a_resume(cluster, tmp_path, monkeypatch):
    def put(data, put=cluster.put):
        socket.getaddrinfo("127.0.0.1", 0)
        return put(data)

    monkeypatch.setattr(cluster, "put", put)
    charge = Send(tmp_path / "charge", ConnectionError)
    with Remote(charge) as step:
        tape = failed_run(step, ConnectionError)
        step.close()  # so that the resume starts a replica
        assert tape.resume(step) == 1
    assert charge.keys == charge.keys[:1] * 2


@pytest.mark.parametrize("wrapped_later", [False, True])
def test_resumes_repeat_no_effect_that_a_replica_made(remote, tmp_path, wrapped_later):
    charge, ship = Visit(tmp_path / "charge", 1), Visit(tmp_path / "ship", 1)
    step = nn.Sequential(charge, ship)
    pipeline = nn.Sequential(remote(step))
    tape = failed_run(nn.Sequential(step) if wrapped_later else pipeline, ConnectionError)
    with pytest.raises(ConnectionError):
        tape.resume(pipeline)  # which charges, on a replica
    tape.save(tmp_path / "tape.jsonl")
    tape = mf.Tape.load(tmp_path / "tape.jsonl")
    assert tape.resume(pipeline) == tape.resume(pipeline) == 1
    assert (len(lines(charge.log)), len(lines(ship.log))) == (2, 2)


@pytest.mark.parametrize("wrapped_later", [False, True])
def test_a_resume_sends_the_same_key(remote, tmp_path, wrapped_later):
    charge = Send(tmp_path / "charge", TimeoutError, idempotent=True)
    pipeline = nn.Sequential(remote(charge))
    tape = failed_run(nn.Sequential(charge) if wrapped_later else pipeline, TimeoutError)
    assert tape.resume(pipeline) == 1
    assert charge.keys == charge.keys[:1] * 2


def test_a_resume_stops_at_an_effect_in_doubt_on_a_replica(remote, tmp_path):
    charge = Send(tmp_path / "charge", TimeoutError)
    pipeline = nn.Sequential(remote(charge))
    tape = failed_run(pipeline, TimeoutError)
    with pytest.raises(ReplayMismatch, match="charge at '0' is in doubt"):
        tape.resume(pipeline)
    assert tape.resume(pipeline, live=[charge]) == 1
    assert charge.keys == charge.keys[:1] * 2


def test_a_call_that_is_finished_here_has_the_key_that_a_lost_replica_sent(remote, tmp_path):
    first = Send(tmp_path / "first", idempotent=True)
    second = Send(tmp_path / "second", None, ValueError, idempotent=True)
    charge = Send(tmp_path / "charge", idempotent=True)
    step = remote(nn.Sequential(first, second, charge, fragile(tmp_path)))
    pipeline = nn.Retry(step, attempts=2, backoff=0)
    assert failed_run(pipeline, ValueError).resume(pipeline) == 1
    assert charge.keys == charge.keys[:1] * 2


def test_a_lost_replica_that_was_handled_is_not_tried_again(remote, tmp_path):
    charge, ship = Send(tmp_path / "charge"), Send(tmp_path / "ship", ConnectionError)
    step = remote(nn.Sequential(charge, fragile(tmp_path)))
    pipeline = nn.Sequential(nn.Fallback(step, str), ship)
    tape = failed_run(pipeline, ConnectionError)
    with mf.Tape(values=True) as again:
        assert tape.resume(pipeline) == "1"
    assert again.replay(pipeline) == "1"
    assert len(charge.keys) == 1


def test_a_tape_of_a_replay_knows_of_a_lost_replica(remote, tmp_path):
    pipeline = nn.Sequential(remote(nn.Sequential(Send(tmp_path / "charge"), fragile(tmp_path))))
    tape = failed_run(pipeline, ReplicaError)
    with mf.Tape(values=True) as again, pytest.raises(ReplicaError):
        tape.replay(pipeline)
    with pytest.raises(ReplayMismatch, match="is in doubt"):
        again.resume(pipeline)


def test_backward_repeats_no_effect_and_has_the_same_keys(remote, tmp_path):
    charge = Send(tmp_path / "charge")
    step = remote(lambda x: x * len(charge(mf.idempotency_key())))
    assert mf.grad(step)(1.0).item() == 36
    assert len(charge.keys) == 1


def test_backward_refuses_to_start_a_process_again(remote):
    def run(x):
        subprocess.run([sys.executable, "-c", ""], check=True)
        return x * 2

    with pytest.raises(ReplayMismatch, match="external = True"):
        mf.grad(remote(run))(1.0)
