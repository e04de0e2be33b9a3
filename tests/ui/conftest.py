"""A small desk, its tapes, and an evaluation of a change to it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent
from msgflux.durable import Approve, Runs
from msgflux.evals import evaluate
from msgflux.observe import FlightRecorder
from msgflux.testing import ScriptedModel
from tests.support.recordings import record

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;"
LONG_RULES = "A rule.\n" * 20_000 + "The needle's here."
TICKETS = {
    "r1": "The customer's card is late",
    "r2": "No account for this one",
    "r3": "کارت من نرسید",
    "r4": "Refund, please",
    "r5": "No account here either",
    "r6": MARKUP,
}


class Desk(nn.Module):
    def __init__(self, teams=None):
        self.teams = teams or {}
        self.account = nn.Lambda(self._account, external=True, idempotent=True)
        self.agent = Agent(ScriptedModel(self._team), instructions=f"Route. {self.teams}")
        self.alert = nn.Lambda(len, external=True)

    def _account(self, text):
        if text.startswith("No account"):
            raise KeyError("account")

    def _team(self, messages):
        return self.teams.get(messages[-1].text, "cards")

    def forward(self, text):
        self.account(text)
        if (team := self.agent(text)) == "fraud":
            self.alert(text)
        return team


def is_expected(output, tape):
    return output == tape.feedback["expected"]


def aside(function, *args, **kwargs):
    """Playwright runs an event loop on this thread, where a plain call may not wait."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args, **kwargs).result()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tapes"


@pytest.fixture
def serve(folder):
    """Records more requests, and returns the store."""

    def serve(tickets, plan="free", module=None):
        with mf.ExecutionContext(metadata={"plan": plan}):
            return aside(record, folder, module or Desk(), tickets)

    return serve


@pytest.fixture
def store(serve):
    serve(dict([*TICKETS.items()][:3]))
    return serve(dict([*TICKETS.items()][3:]), plan="team")


@pytest.fixture
def runs(folder, tmp_path):
    """Two durable runs that ask for an approval, of which one gets it."""

    def run():
        recorder = FlightRecorder(folder, sample=1, values=True)
        durable = Runs(Approve(str.upper), tmp_path / "runs.db")
        with mf.ExecutionContext(hooks=[recorder]):
            _, asked = (durable.start(text, text) for text in ("still waiting", "approved"))
            durable.reply("approved", asked.questions[0].id, True)
        recorder.close()

    aside(run)


@pytest.fixture
def report(store, tmp_path):
    """r1 and r6 are worse, r4 is better, r3 stops, and the failures stay the same."""
    teams = {"r1": "loans", "r3": "fraud", "r4": "refunds", "r6": MARKUP}
    new = Desk({TICKETS[request]: team for request, team in teams.items()})
    for request in TICKETS:
        store.add_feedback(
            {"request_id": request}, expected="refunds" if request == "r4" else "cards"
        )
    made = aside(evaluate, new, store.find(), is_expected, live=["*.model"])
    made.save(tmp_path / "report")
    return tmp_path / "report"
