"""What needs no cluster. Nothing here starts Ray."""

import copy
import pickle
import socket
import sys
import types

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, MissingDependencyError, ReplicaError
from msgflux.ray import Remote
from tests.ray.steps import Priced, Visit, lines, network
from tests.support.cluster import require_loopback


@pytest.fixture(autouse=True)
def _no_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)


def test_a_missing_ray_is_named():
    with pytest.raises(MissingDependencyError, match="pip install ray"):
        Remote(str)(1)


def test_until_ray_is_started_nothing_else_is_asked_of_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", types.SimpleNamespace(is_initialized=lambda: False))
    remote = Remote(str)
    for use in (lambda: remote(1), remote.__enter__):
        with pytest.raises(ReplicaError, match=r"Call ray.init\(\) first") as caught:
            use()
        assert not caught.value.retryable
    remote.close()


@pytest.mark.parametrize("replicas", [0, -1, 1.5])
def test_replicas_is_a_count(replicas):
    with pytest.raises((ArgumentError, TypeError), match="replicas"):
        Remote(str, replicas=replicas)


@pytest.mark.parametrize(
    ("option", "fix"), [("get_if_exists", "Share the Remote"), ("max_pending_calls", "nn.Limit")]
)
def test_options_that_would_break_it_are_refused(option, fix):
    with pytest.raises(ArgumentError, match=f"no {option}.*{fix}"):
        Remote(str, **{option: 1})


def test_it_adds_nothing_to_state_keys_and_can_be_copied():
    model = network()
    remote = Remote(model, replicas=2, num_cpus=1)
    for one in (remote, copy.deepcopy(remote), pickle.loads(pickle.dumps(remote))):
        assert list(one.state_dict()) == list(model.state_dict())
        assert repr(one).startswith("Remote(replicas=2, num_cpus=1")


def test_a_tape_from_before_the_step_was_wrapped_still_replays(tmp_path):
    step = Priced(tmp_path / "log")
    with mf.Tape(values=True) as tape:
        nn.Sequential(step.lookup, len)("a")
    assert tape.replay(nn.Sequential(Remote(step.lookup), len)) == 1
    assert len(lines(tmp_path / "log")) == 1


def test_a_resume_needs_ray_only_for_a_call_of_which_nothing_had_succeeded(tmp_path):
    charge, ship = Visit(tmp_path / "charge"), Visit(tmp_path / "ship", 1)
    with mf.Tape(values=True) as tape, pytest.raises(ConnectionError):
        nn.Sequential(nn.Sequential(charge, ship))("a")
    with pytest.raises(MissingDependencyError):
        tape.resume(nn.Sequential(nn.Sequential(Remote(charge), Remote(ship))))
    assert tape.resume(nn.Sequential(Remote(nn.Sequential(charge, ship)))) == "a"
    assert (len(lines(charge.log)), len(lines(ship.log))) == (1, 2)


def test_the_cluster_tests_refuse_a_machine_with_a_network(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(pytest.fail.Exception, match="ray-loopback"):
        require_loopback()
