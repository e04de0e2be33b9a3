"""What a report says, how far that can be trusted, and its files."""

import json
import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, TapeError
from msgflux.evals import Case, Report, evaluate
from tests.support.recordings import ids, numbered, record

SAMPLE = Path(__file__).parents[1] / "samples" / "report-v1"


def report_of(pairs):
    """Without a replay for each case, so that a simulation can make thousands."""
    blank = {"id": "", "metadata": {}, "feedback": {}, "_shelf": None}
    return Report([Case(baseline=old, score=new, **blank) for old, new in pairs])


def flips(gains, losses):
    return lambda rng: rng.choices([(0, 1), (1, 0), (1, 1)], [gains, losses, 1 - gains - losses])[0]


@pytest.mark.parametrize(
    ("draw", "truth", "count"),
    [
        (flips(0.25, 0.15), 0.1, 30),
        (flips(0.25, 0.15), 0.1, 200),
        (flips(0.2, 0.2), 0, 50),
        (flips(0.03, 0.01), 0.02, 200),
        (lambda rng: (old := rng.gauss(50, 20), old + rng.gauss(1, 4)), 1, 20),
        (lambda rng: (old := rng.random(), old + rng.gauss(0.1, 0.1)), 0.1, 100),
        (lambda rng: (rng.randint(1, 4), rng.randint(1, 5)), 0.5, 40),
    ],
    ids=["few", "many", "none", "rare", "wide", "steady", "graded"],
)
def test_the_interval_covers_the_true_difference_95_times_in_100(draw, truth, count):
    rng = random.Random(0)
    intervals = [report_of(draw(rng) for _ in range(count)).interval for _ in range(1000)]
    assert 930 <= sum(low <= truth <= high for low, high in intervals) <= 980


class Guess(nn.Module):
    """It is right by chance, as a model is."""

    external = idempotent = True

    def __init__(self, skill, rng):
        self.skill, self.rng = skill, rng

    def settings(self):
        return {"skill": self.skill}

    async def aforward(self, text):
        return self.rng.random() < self.skill


def test_feedback_on_bad_answers_misleads_only_without_a_baseline(tmp_path):
    rng = random.Random(0)
    old, new = Guess(0.5, rng), Guess(0.6, rng)
    store = record(tmp_path, old, numbered(range(200)))
    tapes = [tape for tape in store.find() if not tape.entries[0].output or rng.random() < 0.1]

    def covers(**options):
        options |= {"live": [new], "limit": 1}
        low, high = evaluate(new, rng.sample(tapes, 25), lambda out, _: out, **options).interval
        return low <= 0.1 <= high

    assert 90 <= sum(covers(baseline=old) for _ in range(100)) <= 99
    assert sum(covers() for _ in range(10)) <= 4


@pytest.mark.parametrize(
    ("better", "worse", "same", "line"),
    [
        (
            40,
            10,
            150,
            "Better on 200 requests: 0.95 against 0.80 (+0.15; 95% interval +0.08 to +0.22).",
        ),
        (0, 9, 1, "Worse on 10 requests: 0.10 against 1.00 (-0.90; 95% interval -1.00 to -0.41)."),
        (
            3,
            0,
            0,
            "No clear difference on 3 requests: 1.00 against 0.00 (+1.00; 95% interval -0.67",
        ),
        (
            12,
            8,
            80,
            "No clear difference on 100 requests: 0.92 against 0.88 (+0.04; 95% interval -0.05",
        ),
        (
            6,
            0,
            9994,
            "Better on 10,000 requests: 1.00000 against 0.99940 (+0.00060; 95% interval +0.00008",
        ),
        (0, 0, 1, "The same on 1 request: no score has changed, and their mean is 1.00."),
    ],
    ids=range(6),
)
def test_the_first_line_is_the_answer(better, worse, same, line):
    report = report_of([(0, 1)] * better + [(1, 0)] * worse + [(1, 1)] * same)
    assert str(report).startswith(line)


class Router(nn.Module):
    def __init__(self, routes):
        self.routes, self.audit = routes, nn.Lambda(len, external=True)

    def forward(self, text):
        if self.routes[text] == "fraud":
            self.audit(text)
        return self.routes[text]


def evaluation(folder):
    old = Router({"a": "cards", "b": "cards", "c": "loans", "d": "loans", "e": "loans"})
    store = record(folder, old, numbered("abcde"))
    for request_id, expected in numbered(["cards", "loans", "loans", "fraud", "loans"]).items():
        store.add_feedback({"request_id": request_id}, expected=expected)
    new = Router({"a": "cards", "b": "loans", "c": "cards\n\x1b", "d": "fraud"})
    return evaluate(new, store.find(), lambda output, tape: output == tape.feedback["expected"])


def check(report):
    lines = str(report).splitlines()
    assert lines[:3] == [
        "1 of 5 requests stopped (1 at 'audit'). The scores leave those out.",
        "No clear difference on the other 4: 0.50 against 0.75 "
        "(-0.25; 95% interval -1.00 to +0.87).",
        "1 better, 2 worse, 1 the same. 1 error against 0. An error scores 0.",
    ]
    assert lines[7].startswith("  r3: len at 'audit' was called, but the tape has no call there")
    assert lines[-2:] == [
        "  r4 went from 1 to 0: 'loans' → KeyError: 'e'",
        "  r2 went from 1 to 0: 'loans' → 'cards\\n\\x1b'",
    ]
    [case] = report.better
    assert (ids(report.worse), case.output, case.baseline_output) == (
        ["r4", "r2"],
        "loans",
        "cards",
    )
    assert case.feedback == case.tape.feedback == {"expected": "loans"}
    assert case.new_tape.metadata["request_id"] == "r1"


def test_it_is_saved_with_its_tapes(tmp_path, monkeypatch):
    (spare := tmp_path / "spare").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spare))
    evaluation(tmp_path / "first").save(tmp_path / "report")
    check(report := evaluation(tmp_path / "tapes"))
    report.save(tmp_path / "report")
    shutil.rmtree(tmp_path / "tapes")
    assert [*spare.iterdir()] == []
    Report.load(tmp_path / "report").save(tmp_path / "report")
    check(Report.load(tmp_path / "report"))
    files = [file for file in (tmp_path / "report").rglob("*") if file.is_file()]
    assert len(files) == 11
    assert os.name != "posix" or {file.stat().st_mode & 0o777 for file in files} == {0o600}


def test_it_replaces_nothing_else(tmp_path):
    report = evaluation(tmp_path / "tapes")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "report.json").write_text("{}")
    for name in (".", "tapes", "other", "other/report.json"):
        with pytest.raises(ArgumentError, match="Name a new folder"):
            report.save(tmp_path / name)


def test_the_sample_of_version_1_opens_and_is_what_is_written(tmp_path):
    check(Report.load(SAMPLE))
    evaluation(tmp_path / "tapes").save(tmp_path / "report")
    new, old = (
        json.loads((one / "report.json").read_text()) for one in (tmp_path / "report", SAMPLE)
    )
    assert ([*new], new["version"], [*new["cases"][0]]) == ([*old], 1, [*old["cases"][0]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade it"),
        ('"msgflux.report"', '"other"', "no msgflux report"),
        ('"score": 1.0', '"score": "high"', r"cases\.\d\.score is damaged"),
        ('"new": "', '"new": "../', r"tapes\.new is damaged"),
        ("{", "", "Cannot read"),
    ],
)
def test_a_damaged_report_is_refused(tmp_path, old, new, message):
    with pytest.raises(TapeError, match="holds no report"):
        Report.load(tmp_path)
    (tmp_path / "report.json").write_text((SAMPLE / "report.json").read_text().replace(old, new))
    with pytest.raises(mf.errors.TapeError, match=message):
        Report.load(tmp_path)
