"""Feedback: how it finds its tapes, what it keeps, and what keeps it."""

import datetime as dt
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, UsageError
from msgflux.observe import TapeStore, find_tapes
from tests.support.recordings import ids, numbered, record

SAMPLE = Path(__file__).parents[1] / "samples" / "feedback-v1.json"
echo = nn.Lambda(lambda text: 1 / len(text))


def feedback(store):
    return {tape.metadata["request_id"]: tape.feedback for tape in store.find(has_feedback=True)}


def test_it_may_come_before_its_tape_and_later_values_win(tmp_path, monkeypatch):
    early = TapeStore(tmp_path / "tapes")
    early.add_feedback({"request_id": "r1"}, rating=1, where="kept", day=dt.date(2030, 1, 2))
    store = record(tmp_path / "tapes", echo, numbered("abc"))
    monkeypatch.setattr(time, "time_ns", lambda: 0)  # the clock is set back
    store.add_feedback({"request_id": "r1"}, rating=-1)
    wanted = {"rating": -1, "where": "kept", "day": dt.date(2030, 1, 2)}
    assert feedback(store) == feedback(early) == {"r1": wanted}
    assert ids(store.find(has_feedback=False)) == ["r2", "r0"]
    assert [tape.feedback for tape in find_tapes(tmp_path / "tapes")] == [{}, wanted, {}]


def test_every_tape_with_all_the_metadata_gets_it(tmp_path):
    for user in (1, 2):
        with mf.ExecutionContext(metadata={"user": user}):
            store = record(tmp_path, echo, {f"{user}a": "a", f"{user}b": "b"})
    store.add_feedback({"request_id": "1a", "user": 1}, rating=1, seen=True)
    store.add_feedback({"user": "1"}, rating=0)
    store.add_feedback({"request_id": "2a", "user": 1}, rating=5)
    assert feedback(store) == {"1b": {"rating": 0}, "1a": {"rating": 0, "seen": True}}


def test_none_takes_a_value_back_and_a_search_may_want_one(tmp_path):
    store = record(tmp_path, echo, numbered("abc"))
    for tape in store.find():
        store.add_feedback({"tape_id": tape.id}, rating=-1, expected="x")
    store.add_feedback({"request_id": "r0"}, rating=None, expected=None)
    store.add_feedback({"request_id": "r1"}, expected=None)
    assert feedback(store) == {"r2": {"rating": -1, "expected": "x"}, "r1": {"rating": -1}}
    assert ids(store.find(has_feedback="expected")) == ["r2"]


def test_it_passes_the_redactor(tmp_path):
    record(tmp_path, echo, numbered("a"))
    store = TapeStore(tmp_path, redact=mf.Redactor(keys=["ssn"], patterns=[r"\d{3}-\d{4}"]))
    note = "call 555-0100 with Bearer abcdefgh12345"
    store.add_feedback({"request_id": "r0"}, password="hunter2", more={"ssn": 12345}, note=note)
    assert feedback(store)["r0"] == {
        "password": "[redacted]",
        "more": {"ssn": "[redacted]"},
        "note": "call [redacted] with Bearer [redacted]",
    }
    [file] = (tmp_path / "feedback").iterdir()
    assert not any(secret in file.read_text() for secret in ("hunter2", "555-", "abcdefgh"))


@pytest.mark.parametrize(
    ("where", "values", "error", "message"),
    [
        ("r1", {"rating": 1}, UsageError, "request_id"),
        ({}, {"rating": 1}, ArgumentError, "needs the metadata"),
        ({"request_id": None}, {"rating": 1}, ArgumentError, "needs the metadata"),
        ({"request_id": "r1"}, {}, ArgumentError, "needs a value"),
        ({"session_token": "abc"}, {"rating": 1}, ArgumentError, "is redacted"),
        ({"request_id": "r1"}, {"by": threading.Lock()}, UsageError, "by= cannot be stored"),
        ({"request_id": "r1"}, {"expected": [HTTPStatus.OK]}, UsageError, "an enum's value"),
    ],
)
def test_what_could_not_be_kept_is_refused(tmp_path, where, values, error, message):
    with pytest.raises(error, match=message):
        TapeStore(tmp_path).add_feedback(where, **values)
    assert [*tmp_path.iterdir()] == []


def test_threads_lose_none_and_files_stay_small(tmp_path):
    store = record(tmp_path, echo, numbered("a" * 120))

    def add(number):
        TapeStore(tmp_path).add_feedback({"request_id": f"r{number}"}, note=f"{number:1000}")

    with ThreadPoolExecutor(4) as threads:
        [*threads.map(add, range(120))]
    assert feedback(store) == {f"r{n}": {"note": f"{n:1000}"} for n in range(120)}
    assert max(file.stat().st_size for file in (tmp_path / "feedback").iterdir()) < 40_000


def test_two_folders_merge_by_copying(tmp_path):
    for name, rating in (("a", 1), ("b", -1)):
        store = record(tmp_path / name, echo, {name: "x"})
        store.add_feedback({"request_id": "a"}, rating=rating, **{name: True})
    shutil.copytree(tmp_path / "a", tmp_path / "b", dirs_exist_ok=True)
    assert feedback(store) == {"a": {"rating": -1, "a": True, "b": True}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": "msgflux.feedback", "vers', "Cannot read"),
        ('{"format": "msgflux.feedback", "version": 2}', "Upgrade it"),
        ('{"format": "msgflux.feedback", "version": 1, "feedback": [{}]}', "an item lacks"),
        ("[]", "no msgflux feedback"),
    ],
)
def test_a_damaged_file_is_told_of_and_left_as_it_is(tmp_path, text, message):
    store = record(tmp_path, echo, numbered("ab"))
    store.add_feedback({"request_id": "r0"}, rating=1)
    [file] = (tmp_path / "feedback").iterdir()
    file.write_text(text)
    store.add_feedback({"request_id": "r1"}, rating=1)
    with pytest.warns(UserWarning, match=f"Skipped some feedback.*{message}"):
        assert feedback(store) == {"r1": {"rating": 1}}
    assert file.read_text() == text


def test_a_tape_with_feedback_is_trimmed_after_all_others(tmp_path):
    room = {"max_bytes": 40 * 4096}
    store = record(tmp_path, echo, {"old": "a", "rare failure": "", "plain": "a"}, **room)
    for request_id in ("old", "r5"):
        store.add_feedback({"request_id": request_id}, rating=1)
    record(tmp_path, echo, numbered("a" * 100), **room)
    kept = ids(store.find())
    assert (kept[-3:], "plain" in kept, len(kept) <= 40) == (
        ["r5", "rare failure", "old"],
        False,
        True,
    )

    for number in range(100):
        store.add_feedback({"request_id": f"r{number}"}, rating=1)
    record(tmp_path, echo, numbered("a" * 100), **room)
    kept = ids(store.find())
    assert (kept[0], "rare failure" in kept, len(kept) <= 40) == ("r99", False, True)


def test_the_sample_of_version_1_opens_and_is_what_is_written(tmp_path):
    store = record(tmp_path, echo, numbered("ab"))
    store.add_feedback({"request_id": "r0"}, rating=-1, expected="card_arrival")
    store.add_feedback({"request_id": "r0"}, rating=1, day=dt.date(2030, 1, 2), token="abc")
    [file] = (tmp_path / "feedback").iterdir()
    written, sample = (json.loads(one.read_text()) for one in (file, SAMPLE))
    for item in (*written["feedback"], *sample["feedback"]):
        del item["time_ns"]
    assert written == sample
    shutil.copy(SAMPLE, file)
    assert feedback(store) == {
        "r0": {
            "rating": 1,
            "expected": "card_arrival",
            "day": dt.date(2030, 1, 2),
            "token": "[redacted]",
        }
    }
