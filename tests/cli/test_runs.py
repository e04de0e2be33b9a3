"""`msgflux runs`."""

import json

import pytest

import msgflux as mf
from msgflux.cli import main
from msgflux.durable import Approve, Runs, Sleep
from tests.durable.parts import Outside, Steps


class Refused(Exception):
    pass


def refunds():
    return Steps(Outside(), Approve(Outside(Refused("No."))))


@pytest.fixture
def database(tmp_path):
    path = str(tmp_path / "runs.db")
    runs = Runs(refunds(), path, name="refunds")
    runs.start("waits", 1)
    with pytest.raises(Refused):
        runs.reply("fails", runs.start("fails", 5).questions[0].id, True)
    Runs(Steps(Sleep()), path, name="naps").start("waits", 3600)
    halting = Runs(Steps(Outside(TimeoutError("password=hunter22"))), path, name="halts")
    with pytest.raises(TimeoutError):
        halting.start("doubt", 1)
    return path, halting


def run(capsys, *args):
    with pytest.raises(SystemExit) as ended:
        main(["runs", *map(str, args)])
    printed = capsys.readouterr()
    return ended.value.code, printed.out + printed.err


def test_the_list_says_what_each_run_waits_for_or_why_it_stopped(database, capsys):
    path, halting = database
    assert "TimeoutError: password=[redacted]" in run(capsys, path)[1]
    with pytest.raises(mf.ReplayMismatch):
        halting.resume("doubt")
    waits, fails, naps, halts = run(capsys, path)[1].splitlines()
    assert waits.split()[:3] == ["refunds", "waits", "waiting"]
    assert waits.endswith("steps.1.ask asks {'args': [2], 'kwargs': {}}")
    assert (fails.endswith("Refused: No."), " until 2" in naps, "is in doubt" in halts) == (
        True,
    ) * 3
    [found] = json.loads(run(capsys, path, "--status", "waiting", "--name", "refunds", "--json")[1])
    assert found["questions"][0]["data"] == {"args": [2], "kwargs": {}}


def test_one_run_is_shown_or_saved_for_a_replay(database, capsys, tmp_path):
    path, _ = database
    assert "ask: Ask" in run(capsys, path, "waits", "--name", "refunds")[1]
    saved = tmp_path / "run.jsonl"
    assert run(capsys, path, "fails", "-o", saved)[0] == 0
    with pytest.raises(Refused, match="No"):
        mf.Tape.load(saved).replay(module := refunds())
    assert module.steps[1].step.made == []


@pytest.mark.parametrize(
    ("args", "told"),
    [
        (["waits"], "refunds, naps each have a run 'waits'. Choose one with --name"),
        (["other"], "has no run 'other'"),
        (["fails", "-o", "runs.db"], "ends in .jsonl"),
        (["fails", "--json"], "are for the list"),
    ],
)
def test_a_mistake_is_named(database, capsys, args, told):
    status, printed = run(capsys, database[0], *args)
    assert (status, told in printed) == (2, True)


def test_it_makes_no_database(tmp_path, capsys):
    assert "There is no database at" in run(capsys, tmp_path / "none.db")[1]
    (tmp_path / "empty.db").touch()
    assert "holds no runs" in run(capsys, tmp_path / "empty.db")[1]
    assert [(one.name, one.stat().st_size) for one in tmp_path.iterdir()] == [("empty.db", 0)]
