"""What an evaluation runs, and what it leaves alone."""

import dataclasses
import enum
import gc
import math
import weakref

import anyio
import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, ChatModel
from msgflux.errors import ArgumentError, EventLoopError, TapeError, UsageError
from msgflux.evals import aevaluate, evaluate
from msgflux.observe import FlightRecorder, TapeStore
from msgflux.testing import ScriptedModel
from tests.support.model_server import call, provider, refuses, says  # noqa: F401 (a fixture)
from tests.support.recordings import ids, numbered, record

TICKETS = numbered(["lost card", "refund 7", "late card", "hello"])


def is_polite(output, tape):
    return "please" in output


def parrot(exchange):
    """Says which model was asked and how, after calling a tool if the customer wants a refund."""
    system, user, *rest = exchange.json["messages"]
    if user["content"].startswith("refund") and not rest:
        order = 8 if "generous" in system["content"] else 7
        return says(calls=[call("refund", order=order)])(exchange)
    return says(f"{exchange.json['model']}: {system['content']}")(exchange)


class Desk(nn.Module):
    def __init__(self, model="old", tone="Be brief.", urgent=("lost",)):
        self.refunds, self.urgent = [], urgent

        def refund(order: int):
            """Pays an order back."""
            self.refunds.append(order)
            return "paid"

        self.agent = Agent(
            ChatModel(model, api_key=""),
            instructions=lambda text: "Hurry, please." if text.startswith(self.urgent) else tone,
            tools=[refund],
        )

    async def aforward(self, text):
        return await self.agent.acall(text)


@pytest.fixture
def store(tmp_path, provider):  # noqa: F811
    provider.otherwise = parrot
    recorded = record(tmp_path, Desk(), TICKETS)
    provider.requests.clear()
    return recorded


@pytest.fixture
def asked(provider):  # noqa: F811
    return lambda: sorted((one["model"], one["messages"][1]["content"]) for one in provider.bodies)


@pytest.mark.parametrize("has_baseline", [False, True])
def test_an_unchanged_pipeline_is_the_same_with_no_live_call(store, asked, has_baseline):
    desk, judged = Desk(), iter(range(100))
    report = evaluate(
        desk,
        store.find(),
        lambda output, tape: next(judged),  # never the same twice
        live=["*.model"],
        baseline=Desk() if has_baseline else None,
    )
    assert ids(report.same) == ids(report.cases) == ["r3", "r2", "r1", "r0"]
    assert (report.verdict, report.live_calls, asked(), desk.refunds) == ("same", 0, [], [])
    assert report.tokens == report.baseline_tokens > 0
    assert report.notes == ["live= was given, but no call went live."]


def test_another_model_is_asked_and_the_tool_is_answered_from_the_tape(store, asked):
    desk = Desk("new")
    report = evaluate(desk, store.find(), lambda out, _: out.startswith("new"), live=["*.model"])
    assert asked() == sorted(("new", text) for text in (*TICKETS.values(), "refund 7"))
    assert (report.mean, report.baseline, report.live_calls, desk.refunds) == (1, 0, 5, [])
    assert "favour any change" in report.notes[0]


def test_only_the_call_that_a_new_router_changes_goes_live(store, asked):
    report = evaluate(Desk(urgent=("lost", "late")), store.find(), is_polite, live=["*.model"])
    assert asked() == [("old", "late card")]
    [case] = report.better
    assert (case.baseline_output, case.output) == ("old: Be brief.", "old: Hurry, please.")
    assert (ids(report.same), report.mean, report.baseline) == (["r3", "r1", "r0"], 0.5, 0.25)


@pytest.mark.parametrize("by_module", [False, True])
def test_the_baseline_is_asked_afresh_where_the_change_was(store, asked, by_module):
    new, old = Desk("old", "Be brief, please."), Desk()
    live = [new.agent.model if by_module else "*.model"]
    report = evaluate(new, store.find(), is_polite, live=live, baseline=old)
    assert asked() == sorted(
        ("old", text) for text in ["late card", "hello", *["refund 7"] * 2] * 2
    )
    assert [case.baseline_live_calls for case in report.cases] == [1, 1, 2, 0]
    assert (new.refunds, old.refunds, report.notes, len(report.better)) == ([], [], [], 3)
    assert report.cases[0].baseline_tape.id != report.cases[0].tape.id


def test_a_new_effect_stops_its_case_unless_a_stub_answers_it(store):
    desk = Desk(tone="Be generous, please.")
    report = evaluate(desk, store.find(), is_polite, live=["*.model"])
    [case] = report.stopped
    assert (case.path, case.score, case.baseline) == ("agent.tools.refund", None, None)
    assert (case.live_calls, report.mean, report.baseline) == (1, 1, 1 / 3)
    assert str(report).splitlines()[0] == (
        "1 of 4 requests stopped (1 at 'agent.tools.refund'). The scores leave those out."
    )
    stubs = {"*.tools.refund": lambda **_: "pretended"}
    report = evaluate(desk, store.find(), is_polite, live=["*.model"], stubs=stubs)
    assert (report.stopped, report.mean, desk.refunds) == ([], 1, [])


@pytest.mark.parametrize(
    ("live", "stub", "paid"),
    [
        (["agent"], None, []),
        (["*.model", "*.refund"], None, [8]),
        (["*"], None, [8]),
        (["*"], "*.tools.refund", []),
        (["*"], "*.tools.refunds", []),  # misspelt
    ],
)
def test_an_effect_runs_only_if_live_names_it(store, live, stub, paid):
    new, old = Desk(tone="Be generous."), Desk()
    evaluate(new, store.find(), is_polite, live=live, stubs=stub and {stub: dict}, baseline=old)
    assert (new.refunds, old.refunds) == (paid, [])


def test_the_baseline_makes_no_effect(store):
    new, old = Desk(tone="Be generous."), Desk(tone="Be very generous.")
    [case] = evaluate(new, store.find(), is_polite, live=["*"], baseline=old).stopped
    assert (new.refunds, old.refunds, case.cause) == ([8], [], "baseline")


def test_a_live_module_does_not_stand_for_an_effect_at_its_path(tmp_path):
    sent = []
    send = nn.Lambda(sent.append, external=True)
    first, second = (ScriptedModel(lambda _, text=text: text) for text in "ab")
    old, new = nn.Sequential(str, Agent(first), send), nn.Sequential(Agent(second), send)
    store = record(tmp_path, old, TICKETS)
    report = evaluate(new, store.find(), is_polite, live=[old[1], new[0]], baseline=old)
    assert (len(report.stopped), len(sent)) == (4, 4)


def test_where_only_the_baseline_differs_both_are_asked_afresh(store, asked):
    report = evaluate(
        Desk(), store.find("hello"), is_polite, live=["*.model"], baseline=Desk("new")
    )
    assert (asked(), report.live_calls, report.notes) == (
        [("new", "hello"), ("old", "hello")],
        2,
        [],
    )


def test_a_baseline_whose_model_is_gone_flatters_nothing(store, provider):  # noqa: F811
    gone = refuses(404, "No such model.")
    provider.otherwise = lambda one: (parrot if one.json["model"] == "new" else gone)(one)
    report = evaluate(Desk("new"), store.find(), is_polite, live=["*.model"], baseline=Desk())
    assert "4 in the baseline at 'agent.model'" in str(report).splitlines()[0]
    report = evaluate(Desk("typo"), store.find(), is_polite, live=["*.model"])
    assert "No such model" in str(report).splitlines()[2]


def test_with_nothing_live_every_changed_call_stops(store, asked):
    report = evaluate(Desk("new"), store.find(), is_polite)
    assert (len(report.stopped), report.verdict, asked()) == (4, "stopped", [])
    assert all(map(math.isnan, (report.mean, report.baseline, *report.interval)))


def test_a_glob_that_matches_nothing_is_an_error_unless_calls_were_paid_for(store):
    with pytest.raises(ArgumentError, match=r"'\*\.modle', which matches no path"):
        evaluate(Desk("new"), store.find(), is_polite, live=["*.modle"])
    report = evaluate(Desk("new"), store.find(), is_polite, live=iter(["*.model", "typo"]))
    assert ("'typo', which matches no path" in report.notes[0], report.live_calls) == (True, 5)


def test_a_recorder_takes_no_evaluation_for_a_request(store, tmp_path):
    recorder = FlightRecorder(tmp_path, sample=1, values=True)
    with mf.register_global_hooks(recorder):
        evaluate(Desk(), store.find(), nn.Lambda(is_polite))
    recorder.close()
    assert len(ids(store.find())) == 4


class Divide(nn.Module):
    def __init__(self, by=0):
        self.by = by

    def forward(self, x):
        return 1 / (x - self.by)


@pytest.fixture
def numbers(tmp_path):
    return record(tmp_path, Divide(), numbered([0, 1, 2]))


def test_an_error_on_either_side_scores_zero(numbers):
    report = evaluate(Divide(1), numbers.find(), lambda output, tape: 5)
    assert [(case.baseline, case.score) for case in report.cases] == [(5, 5), (5, 0), (0, 5)]
    assert report.worse[0].error == report.better[0].baseline_error
    assert report.worse[0].error == "ZeroDivisionError: division by zero"
    assert "1 error against 1. An error scores 0." in str(report)


def test_an_error_is_not_better_than_a_negative_score(numbers):
    report = evaluate(Divide(1), numbers.find(), lambda output, tape: -output)
    assert (ids(report.stopped), report.better) == (["r1", "r0"], [])


def test_it_tells_of_tapes_that_are_repeated(numbers):
    report = evaluate(Divide(), [*numbers.find(), *numbers.find(limit=2)], later)
    assert report.notes == ["2 of the tapes repeat another, so the interval is too narrow."]


async def later(output, tape):
    await anyio.sleep(0)
    return output


class Judge(nn.Module):
    def forward(self, output, tape):
        return mf.tensor([output])


@pytest.mark.anyio
@pytest.mark.parametrize(
    "score", [later, Judge(), lambda output, _: np.float32(output)], ids=range(3)
)
async def test_a_score_may_be_async_or_a_module(numbers, score):
    report = await aevaluate(Divide(-2), numbers.find(where={"request_id": "r2"}), score)
    assert (report.mean, report.baseline) == (0.25, 0.5)
    with pytest.raises(EventLoopError, match="aevaluate"):
        evaluate(Divide(), numbers.find(), score)


def test_an_agent_judges_from_the_request_the_answer_and_the_feedback(numbers):
    numbers.add_feedback({"request_id": "r2"}, expected=0.25)
    model = ScriptedModel(lambda asked: {"value": "Answer:\n0.25" in asked[-1].text})
    judge = nn.Retry(Agent(model, output_type=bool))
    report = evaluate(Divide(-2), numbers.find(has_feedback=True), judge)
    assert (report.mean, report.baseline) == (1, 0)
    question = "Request:\nx = 2\n\nAnswer:\n0.25\n\nFeedback:\nexpected = 0.25"
    assert model.requests[0]["messages"][-1].text == question


@pytest.mark.parametrize(
    ("score", "why"),
    [
        (lambda output, tape: tape.feedback["expected"], "score raised KeyError: 'expected'"),
        (lambda output, tape: None, "score gave None"),
        (lambda output, tape: "1", "score gave '1'"),
        (lambda output, tape: math.nan, "score gave nan"),
        (lambda output, tape: 1 / (output != 0.5), "score raised ZeroDivisionError"),
    ],
    ids=range(5),
)
def test_a_score_that_fails_stops_its_case(numbers, score, why):
    report = evaluate(Divide(-2), numbers.find(where={"request_id": "r2"}), score)
    [case] = report.stopped
    assert (why in case.stop, case.score, case.baseline) == (True, None, None)
    assert str(report).startswith(
        "1 of 1 request stopped (1 in score). The scores leave those out."
    )


def test_a_tape_that_cannot_be_replayed_is_a_stopped_case(numbers, tmp_path):
    record(tmp_path, Divide(), {"bare": 3}, values=False)
    record(tmp_path, nn.Lambda(abs), {"other": 3})
    report = evaluate(Divide(), numbers.find(), lambda output, tape: output)
    other, bare = report.stopped
    assert ("another pipeline" in other.stop, "values=True" in bare.stop) == (True, True)
    assert (bare.output, bare.new_tape.entries, len(report.same)) == (None, [], 3)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"tapes": []}, ArgumentError, "no tapes"),
        ({"tapes": "tapes"}, UsageError, r"\.find\(\)"),
        ({"tapes": TapeStore("tapes")}, UsageError, r"\.find\(\)"),
        ({"tapes": ["a.jsonl"]}, UsageError, "not str"),
        ({"module": Divide}, UsageError, "module instances"),
        ({"baseline": "old"}, UsageError, "module instances"),
        ({"score": lambda output: 1}, UsageError, "output and the tape"),
        ({"score": None}, UsageError, "output and the tape"),
        ({"live": "*.model"}, UsageError, "lists of globs"),
        ({"limit": 0}, ArgumentError, "limit"),
    ],
    ids=range(10),
)
def test_bad_arguments_are_refused(numbers, change, error, message):
    with pytest.raises(error, match=message):
        evaluate(**{"module": Divide(), "tapes": numbers.find(), "score": later} | change)


class Team(enum.Enum):
    CARDS = 1
    LOANS = 2


@dataclasses.dataclass
class Route:
    team: Team
    token: str | None = None


def test_the_recorded_output_is_scored_with_its_classes_or_not_at_all(tmp_path):
    def router(answer):
        step = nn.Lambda(lambda text: answer)
        step.name = "router"
        return step

    def score(output, tape):
        return output == Route(Team.CARDS)

    store = record(tmp_path / "a", router(Route(Team.CARDS)), TICKETS)
    report = evaluate(router(Route(Team.LOANS)), store.find(), score)
    assert (report.baseline, report.mean, report.cases[0].output) == (1, 0, Route(Team.LOANS))
    assert "types=[Team]" in evaluate(router("cards"), store.find(), score).stopped[0].stop
    assert evaluate(router("cards"), store.find(), score, types=[Route]).baseline == 1

    store = record(tmp_path / "b", router(Route(Team.CARDS, "secret")), TICKETS)
    other = router(Route(Team.CARDS, "another secret"))
    assert len(evaluate(other, store.find(), score).stopped) == 4
    assert len(evaluate(other, store.find(), score, allow_redacted=True).same) == 4
    assert "is redacted" in evaluate(router(Route(Team.CARDS)), store.find(), score).stopped[0].stop


def test_new_tapes_are_redacted_as_the_recorded_ones_were(tmp_path):
    redactor = mf.Redactor(patterns=[r"555-\d+"])
    record(tmp_path, Agent(ScriptedModel(["Wait."])), {"r0": "Hi"}, redact=redactor)

    def case(store):
        agent = Agent(ScriptedModel(["Call 555-0100."]))
        report = evaluate(agent, store.find(), lambda out, _: "555" in out, live=["model"])
        return report.better[0], report.notes

    assert case(TapeStore(tmp_path, redact=redactor))[0].output == "Call [redacted]."
    unredactable, notes = case(TapeStore(tmp_path))
    assert "redact=" in notes[-1]
    with pytest.raises(TapeError, match="kept no output"):
        _ = unredactable.output


@pytest.mark.usefixtures("no_collector")
def test_it_holds_about_limit_tapes_at_a_time(tmp_path):
    store, seen, held = record(tmp_path, Divide(), numbered(range(60))), weakref.WeakSet(), []

    def score(output, tape):
        seen.add(tape)
        held.append(len(seen))
        return output

    report = evaluate(Divide(1), store.find(), score, limit=4)
    gc.collect()
    assert (len(report.cases), len(seen)) == (60, 0)
    assert max(held) <= 6
