"""A resume sends to the replicas what is new, and finishes here what the tape has a part in."""

import os

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ReplayMismatch, TapeError
from tests.ray.steps import Fragile, Visit, lines, note

pytestmark = pytest.mark.ray


def failed_run(pipeline, *args):
    with mf.Tape(values=True) as tape, pytest.raises(ConnectionError):
        pipeline(*args)
    return tape


def places(visit):
    return ["here" if int(pid) == os.getpid() else "there" for pid in lines(visit.log)]


def test_a_step_that_was_never_reached_runs_on_a_replica(remote, tmp_path):
    first, second = Visit(tmp_path / "first", 1), Visit(tmp_path / "second")
    pipeline = nn.Sequential(first, remote(second))
    tape = failed_run(pipeline, "a")
    with mf.Tape() as again:
        assert tape.resume(pipeline) == "a"
    assert (places(first), places(second)) == (["here", "here"], ["there"])
    assert [e.name for e in again.entries] == ["Sequential", "first", "Remote", "second"]


@pytest.mark.anyio
@pytest.mark.parametrize("fan_out", [True, False])
async def test_the_items_that_are_left_run_on_the_replicas(remote, tmp_path, fan_out):
    class Picky(Visit):
        def forward(self, x):
            if super().forward(x) == 1 and len(lines(self.log)) == 2:
                raise ConnectionError
            return x

    class Loop(nn.Module):
        def __init__(self, step):
            self.step = step

        def forward(self, items):
            return [self.step(item) for item in items]

    visit = Picky(tmp_path / "visit")
    pipeline = nn.Map(remote(visit), 1) if fan_out else Loop(remote(visit))
    with mf.Tape(values=True) as tape, pytest.raises(ConnectionError):
        await pipeline.acall([0, 1, 2])
    assert await tape.aresume(pipeline) == [0, 1, 2]
    assert places(visit) == ["there"] * 4  # 0, 1, 1 and 2


def test_an_idempotent_call_that_lost_its_replica_runs_on_another(remote, tmp_path):
    visit = Visit(tmp_path / "visit")
    visit.idempotent = True
    step = remote(nn.Sequential(Fragile(tmp_path / "fuse"), float, visit))
    note(tmp_path / "fuse", 1)
    assert failed_run(step, 1).resume(step) == 1
    assert places(visit) == ["there"]


def test_any_other_call_that_lost_its_replica_is_in_doubt(remote, tmp_path):
    visit = Visit(tmp_path / "visit")
    step = remote(nn.Sequential(Fragile(tmp_path / "fuse"), float, visit))
    pipeline = nn.Sequential(step)
    note(tmp_path / "fuse", 1)
    tape = failed_run(pipeline, 1)
    with pytest.raises(ReplayMismatch, match="Remote at '0' is in doubt"):
        tape.resume(pipeline)
    assert tape.resume(pipeline, stubs={"0": lambda n: -n}) == -1
    assert places(visit) == []
    assert tape.resume(pipeline, live=[step]) == tape.resume(pipeline) == 1
    assert places(visit) == ["there"]


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_call_that_got_part_of_the_way_is_finished_here(remote, tmp_path, wrapped):
    charge, ship = Visit(tmp_path / "charge"), Visit(tmp_path / "ship", 1)
    step = nn.Sequential(charge, ship)
    pipeline = nn.Sequential(remote(nn.Timeout(step, 60) if wrapped else step))
    assert failed_run(pipeline, "a").resume(pipeline) == "a"
    assert (places(charge), places(ship)) == (["there"], ["there", "here"])


def test_what_succeeded_in_a_later_attempt_is_not_repeated(remote, tmp_path):
    charge, ship = Visit(tmp_path / "charge", 1), Visit(tmp_path / "ship", 1)
    pipeline = nn.Retry(remote(nn.Sequential(charge, ship)), attempts=2, backoff=0)
    assert failed_run(pipeline, "a").resume(pipeline) == "a"
    assert (len(places(charge)), len(places(ship))) == (2, 2)


def test_a_step_that_has_moved_into_a_remote_is_still_refused(remote, tmp_path):
    charge, ship = Visit(tmp_path / "charge"), Visit(tmp_path / "ship", 1)
    tape = failed_run(nn.Sequential(str, charge, ship), "a")
    with pytest.raises(ReplayMismatch, match="passed by that of charge"):
        tape.resume(nn.Sequential(str, str, ship, remote(charge)))
    with pytest.raises(ReplayMismatch, match="already succeeded"):
        tape.resume(nn.Sequential(str, str, str, remote(charge)))
    assert places(charge) == ["here"]


def test_a_redacted_value_is_still_not_sent_out(remote, tmp_path):
    ship = Visit(tmp_path / "ship", 1)
    pipeline = nn.Sequential(nn.Lambda(lambda: {"token": "abc"}, external=True), remote(ship))
    tape = failed_run(pipeline)
    with pytest.raises(TapeError, match="would really be called with"):
        tape.resume(pipeline)
    assert tape.resume(pipeline, allow_redacted=True) == {"token": "[redacted]"}
    assert places(ship) == ["there", "there"]
