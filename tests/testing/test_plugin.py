"""The `recorded_calls` fixture, in real pytest runs."""

import pytest

pytest_plugins = ["pytester"]

TESTS = """
import os, pathlib, threading
from dataclasses import dataclass
import pytest
import msgflux.nn as nn

@dataclass
class Account:
    plan: str

def fetch(user: str) -> Account:
    with open("effects", "a") as file:
        file.write(".")
    return Account(user * 2)

lookup = nn.Lambda(fetch, external=True)
USER = os.environ.get("LOOKED_UP", "a")

@pytest.mark.parametrize("user", ["x/y", "X/y"])
def test_direct(recorded_calls, user):
    assert nn.Map(nn.Retry(lookup))([user, "b"]) == [Account(user * 2), Account("bb")]

def test_caught_in_a_thread(recorded_calls):
    thread = threading.Thread(target=nn.Fallback(lookup, str), args=(USER,))
    thread.start()
    thread.join()

def test_failing(recorded_calls):
    assert lookup("c") is None
"""


CONFTEST = 'import msgflux.testing\npytest_plugins = ["msgflux.testing"]'
OPTIONS = "-q", "-Werror", "-pno:asyncio"


@pytest.fixture
def project(pytester):
    pytester.makepyfile(test_app=TESTS)
    return pytester


def test_the_plugin_is_loaded_only_on_request(project):
    def run():
        return project.runpytest_subprocess(*OPTIONS).stdout.str()

    assert "fixture 'recorded_calls' not found" in run()
    project.makeconftest(CONFTEST)
    assert "once with --record-tapes" in run()


def test_calls_are_recorded_only_on_request_and_then_replayed(project, monkeypatch):
    def run(*args):
        return project.runpytest_inprocess(*OPTIONS, *args).stdout.str()

    effects, tapes = project.path / "effects", project.path / "tapes" / "test_app"
    project.makeconftest(CONFTEST)
    assert "once with --record-tapes" in run()
    assert not effects.exists()

    assert "1 failed, 3 passed in" in run("--record-tapes")
    assert (effects.read_text(), len(list(tapes.iterdir()))) == ("......", 3)
    assert "3 passed, 1 deselected in" in run("-k", "not failing")
    monkeypatch.setenv("LOOKED_UP", "changed")
    printed = run("-k", "caught")
    assert "recorded 'a', actual 'changed'" in printed
    assert "1 error" in printed
    assert effects.read_text() == "......"


GATED = """
import os
from msgflux.agents import Agent, ToolDenied
from msgflux.testing import ScriptedModel

def refund(euros: int) -> str:
    return "paid"

def gate(tool, args, kwargs):
    raise ToolDenied("Needs a manager.")

def test_a_large_refund_is_denied(recorded_calls):
    script = [ScriptedModel.tool_call("refund", euros=500), lambda messages: messages[-1].text]
    agent = Agent(ScriptedModel(script), tools=[refund])
    if "UNGATED" not in os.environ:
        agent.tools["refund"].register_forward_pre_hook(gate)
    assert "denied" in agent("Refund 500")
"""


def test_a_test_of_a_hook_fails_once_the_hook_is_gone(pytester, monkeypatch):
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(test_gate=GATED)
    pytester.runpytest_inprocess(*OPTIONS, "--record-tapes").assert_outcomes(passed=1)
    pytester.runpytest_inprocess(*OPTIONS).assert_outcomes(passed=1)
    monkeypatch.setenv("UNGATED", "1")
    result = pytester.runpytest_inprocess(*OPTIONS)
    result.assert_outcomes(failed=1)
    assert "no longer has the hook gate" in result.stdout.str()
    assert "--record-tapes" in result.stdout.str()
