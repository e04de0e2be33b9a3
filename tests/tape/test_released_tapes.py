"""Tapes that a release wrote still replay."""

from pathlib import Path

import pytest

import msgflux as mf
from msgflux.cli import main
from tests.support.sample_pipeline import pipeline

SAMPLE = Path(__file__).parents[1] / "samples" / "tape-v1-flows.jsonl"
OUTCOME = {
    "a": "a1",
    "b": "b1",
    "shared": ("b2", "a2"),
    "agent": "Hello",
    "retry": "twice",
    "race": "won",
    "timeout": "late",
    "failed": "recovered",
    "map": ["x", "y"],
    "batch": "batched",
}


@pytest.mark.parametrize("method", ["replay", "resume"])
def test_a_tape_without_keys_replays_with_its_decisions_and_our_classes(method):
    assert getattr(mf.Tape.load(SAMPLE), method)(pipeline()) == OUTCOME


def test_one_of_its_entries_replays():
    tape = mf.Tape.load(SAMPLE)
    assert tape.replay(pipeline(), entry=tape.find("agent")[0]) == "Hello"


def test_our_classes_are_the_same_on_it_as_on_a_new_tape(tmp_path):
    with mf.Tape(values=True) as today:
        assert pipeline(live=True)("ii") == OUTCOME
    today.save(tmp_path / "today.jsonl")
    with pytest.raises(SystemExit) as ended:
        main(["diff", str(SAMPLE), str(tmp_path / "today.jsonl")])
    assert ended.value.code == 0
