"""`msgflux eval`, and the filters that it shares with `show`."""

import json
import sys
from pathlib import Path

import pytest

import msgflux as mf
from msgflux.durable import Runs
from msgflux.evals import Report
from msgflux.observe import FlightRecorder, TapeStore
from tests.support.recordings import numbered, record

APP = """
import msgflux.nn as nn
from msgflux.durable import Approve

print("importing")
sent = []

class Desk(nn.Module):
    def __init__(self, right=range(8), prefix=""):
        self.right, self.prefix = right, prefix
        self.model = nn.Lambda(str.upper, external=True, idempotent=True)
        self.send = nn.Lambda(sent.append, external=True)

    def forward(self, text):
        if self.model(self.prefix + text) != text.upper():
            self.send("changed")
        return int(text.split()[-1]) in self.right

better, worse, mixed = Desk(range(16)), Desk(()), Desk(range(1, 9))
reworded = Desk(prefix="please ")
score = lambda output, tape: output
asking = Approve(len)
is_expected = lambda output, tape: output == tape.feedback["expected"]
fake = lambda text: None

WORDS = "Pass live=['a'], baseline= or allow_redacted=True"
asking_for_it = Desk(prefix=WORDS)
is_short = lambda output, tape: output != WORDS

def fail(*args):
    raise ValueError(WORDS)

class Saying(Desk):
    def __init__(self, say):
        super().__init__()
        self.say = say

    def forward(self, text):
        super().forward(text)
        return self.say()

answering, failing = Saying(lambda: WORDS), Saying(fail)
answering.name = failing.name = "Desk"
"""


@pytest.fixture
def app(run, tmp_path, monkeypatch, capsys):
    Path("desk_app.py").write_text(APP)
    monkeypatch.syspath_prepend(tmp_path)
    import desk_app

    store = record("tapes", desk_app.Desk(), numbered(f"ticket {n}" for n in range(16)))
    for number in (0, 9):
        store.add_feedback({"request_id": f"r{number}"}, rating=1)
    del sys.modules["desk_app"]
    capsys.readouterr()
    yield lambda name, *options: run(
        "eval", "tapes", f"desk_app:{name}", "--score", "desk_app:score", *options
    )
    sys.modules.pop("desk_app", None)


@pytest.mark.parametrize(
    ("arguments", "status", "start"),
    [
        ("Desk", 0, "The same on 16"),
        ("better", 0, "Better on 16"),
        ("worse", 1, "Worse on 16"),
        ("mixed", 0, "No clear difference on 16"),
        ("mixed --strict", 1, "No clear difference on 16"),
        (
            "reworded",
            1,
            "16 of 16 requests stopped (16 at 'model'). The scores leave those out.",
        ),
        (
            "reworded --live model",
            1,
            "16 of 16 requests stopped (16 at 'send'). The scores leave those out.",
        ),
        ("reworded --live model --stub send=desk_app:fake", 0, "The same on 16"),
        ("better --has-feedback", 0, "No clear difference on 2 requests: 1.00 against 0.50"),
        ("Desk --no-feedback --since 1h --status ok --text ticket --limit 5", 0, "The same on 5"),
    ],
)
def test_the_status_follows_the_verdict(app, arguments, status, start):
    result = app(*arguments.split())
    assert (result.status, result.out[: len(start)]) == (status, start)
    assert sys.modules["desk_app"].sent == []


def test_a_stop_names_the_options_that_lift_it(app):
    wanted = (
        "Pass --live 'model' to really make the call, or --stub 'model=package.module:function'"
    )
    assert wanted in app("reworded").out


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        ("answering --score desk_app:is_short", "went from 1 to 0"),
        ("failing", "Most common new error"),
        ("asking_for_it", "Pass --live 'model'"),
        ("Desk --score desk_app:fail", "score raised"),
    ],
    ids=["answer", "error", "input", "score"],
)
def test_what_users_wrote_is_not_worded_as_options(app, arguments, line):
    lines = app(*arguments.split()).out.splitlines()
    assert any(line in one and "Pass live=['a'], baseline= or" in one for one in lines), lines


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("Desk --live send", "Note: --live was given"),
        ("reworded --live model", "the old module as --baseline to ask it again too."),
        (
            "reworded --live model --live send --stub sned=desk_app:fake",
            "but --stub has",
        ),
    ],
)
def test_advice_names_options(app, arguments, advice):
    assert advice in app(*arguments.split()).out


def test_a_durable_run_is_tried_on_its_last_tape(app, run):
    import desk_app

    recorder, runs = FlightRecorder("runs", sample=1, values=True), Runs(desk_app.asking, "runs.db")
    with mf.ExecutionContext(hooks=[recorder]):
        runs.reply("t1", runs.start("t1", "a").questions[0].id, True)
    recorder.close()
    TapeStore("runs").add_feedback({"durable_run": "t1"}, expected=1)
    command = "eval runs desk_app:asking --score desk_app:score --with-feedback expected"
    assert "The same on 1 request" in run(*command.split()).out
    status, out, _ = run(*command.split(), "--status", "waiting")
    assert (status, "still waiting, so it has no outcome" in out) == (1, True)


def test_a_missing_value_of_feedback_names_the_filter(app):
    assert "--with-feedback 'expected'" in app("Desk", "--score", "desk_app:is_expected").out


def test_a_file_that_cannot_be_read_fails_it(app):
    Path("tapes/torn.jsonl").write_text("{")
    status, out, _ = app("Desk")
    assert (status, "Note: 1 file could not be read whole" in out) == (1, True)


def test_json_and_a_saved_report(app):
    options = "--live model --stub send=desk_app:fake --baseline desk_app:Desk --json -o out"
    status, out, err = app("reworded", *options.split())
    printed, saved = json.loads(out), Report.load("out")
    assert (status, err) == (0, "importing\nmsgflux: wrote out\n")
    assert (printed["verdict"], printed["same"], printed["live_calls"]) == ("same", 16, 32)
    assert (printed["mean"], printed["interval"]) == (saved.mean, [*saved.interval])
    assert printed["cases"][6]["feedback"] == {"rating": 1}
    assert json.loads(app("reworded", "--json").out)["mean"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("Desk --text nothing", "no readable *.jsonl or *.jsonl.gz tape that passes the filters"),
        ("Desk --since yesterday", "7d"),
        ("Desk --where a=1 --where a=2", "two values"),
        ("Desk --live modle", "--live has 'modle', which matches no path"),
        ("Desk --stub send", "GLOB=package.module:function"),
        ("Desk -o tapes", "Name a new folder"),
        ("Desk -o desk_app.py/out", "no folder that you can write in"),
        ("Desk -o tapes/out", "would pass for requests"),
        ("Desk --score desk_app:fake", "the output and the tape"),
        ("Desk --redact desk_app:fake", "Redactor"),
        ("nothing", "Cannot import"),
    ],
)
def test_what_cannot_be_tried_is_one_line(app, arguments, message):
    status, out, err = app(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]


def test_show_has_the_same_filters(app, run):
    def listed(options):
        return [line.split()[-1] for line in run("show", ".", *options.split()).out.splitlines()]

    assert listed("--has-feedback") == ["request_id=r0", "request_id=r9"]
    assert listed("--text 12 --status ok --since 1d") == ["request_id=r12"]
    assert listed("--limit 2") == ["request_id=r14", "request_id=r15"]
    assert listed("--error KeyError") == listed("--until 1d") == listed("--slower-than 60") == []
    assert not Path(".index.sqlite").exists()
