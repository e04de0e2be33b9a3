"""The `recorded_calls` fixture, in real pytest runs."""

import subprocess
import sys

import pytest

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


@pytest.fixture
def run(tmp_path):
    (tmp_path / "test_app.py").write_text(TESTS)

    def run(*args):
        command = [sys.executable, "-m", "pytest", "-q", "-Werror", "-pno:asyncio", *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    return run


def test_calls_are_recorded_only_on_request_and_then_replayed(run, tmp_path, monkeypatch):
    effects, tapes = tmp_path / "effects", tmp_path / "tapes" / "test_app"
    assert "fixture 'recorded_calls' not found" in run()
    (tmp_path / "conftest.py").write_text(
        'import msgflux.testing\npytest_plugins = ["msgflux.testing"]'
    )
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
