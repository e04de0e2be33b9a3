"""Tapes that a release wrote still replay."""

from collections import Counter
from pathlib import Path

import pytest

import msgflux as mf
from msgflux.agents import Usage, usage
from msgflux.cli import main
from msgflux.errors import TapeError
from tests.support.sample_agent import Harbour
from tests.support.sample_checkout import Checkout
from tests.support.sample_pipeline import pipeline
from tests.support.sample_worker import NOTICE, Worker

SAMPLES = Path(__file__).parents[1] / "samples"
SAMPLE = SAMPLES / "tape-v1-flows.jsonl"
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


def test_an_agent_with_tools_a_type_and_a_conversation_replays_and_its_tokens_are_counted():
    tape = mf.Tape.load(SAMPLES / "tape-v1-agent.jsonl")
    assert tape.replay(Harbour()) == ([2, 3], 15)
    assert usage(tape) == Usage(input_tokens=40, output_tokens=20)


def resumed(version, customer):
    """The calls that a resume of this customer's run really makes, and its result."""
    tape, checkout = mf.Tape.load(SAMPLES / f"tape-v{version}-checkouts.jsonl"), Checkout()
    [entry] = (entry for entry in tape.find("") if entry.args == (customer,))
    return checkout.made, tape.resume(checkout, entry=entry)


@pytest.mark.parametrize("version", [1, 2])
def test_a_resume_repeats_no_success_no_handled_failure_and_no_call_in_doubt(version):
    made, (charged, _) = resumed(version, "bug")
    assert (made, charged) == (["ship"], Counter("charge"))
    with pytest.raises(mf.ReplayMismatch, match="'charge' is in doubt"):
        resumed(version, "unsure")


def test_a_failed_call_runs_again_unless_the_file_remembers_a_resume_of_it():
    assert resumed(1, "refused")[0] == ["charge", "ship"]
    assert resumed(2, "refused")[0] == []


def test_version_2_has_classes_changed_arguments_and_settings():
    _, (charged, basket) = resumed(2, "bug")
    assert (type(charged), basket) == (Counter, ["charge"])
    tape, checkout = mf.Tape.load(SAMPLES / "tape-v2-checkouts.jsonl"), Checkout()
    checkout.charge.label = "another"
    with pytest.raises(mf.ReplayMismatch, match="other settings"):
        tape.replay(checkout, entry=tape.entries[0])


def test_version_2_is_saved_as_it_was_read(tmp_path):
    sample = SAMPLES / "tape-v2-checkouts.jsonl"
    mf.Tape.load(sample).save(tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_bytes() == sample.read_bytes()


def test_a_resume_sends_the_key_that_the_recording_sent():
    tape, checkout = mf.Tape.load(SAMPLES / "tape-v2-checkouts.jsonl"), Checkout()
    checkout.charge.get_key = mf.idempotency_key
    tape.resume(checkout, entry=tape.find("")[2], live=["charge"])
    assert checkout.charge.key == "90c831aa-ec02-457c-b557-13e54e6e40ed"


def test_part_of_a_long_call_gives_its_repeated_values_and_replays_its_failure():
    tape = mf.Tape.load(SAMPLES / "tape-v2-worker.jsonl")
    assert [entry.args for entry in tape.find("count.ask")] == [
        (list(range(size)), NOTICE) for size in (40, 42)
    ]
    with pytest.raises(TapeError, match="Worker ran too long"):
        tape.replay(Worker())
    with pytest.raises(ZeroDivisionError):
        tape.replay(Worker(), entry=tape.find("count")[1])
