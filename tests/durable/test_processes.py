"""Several processes on one database, which race, freeze and die."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import msgflux as mf
from tests.support.durable_shop import runs_of

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It needs signals and fork.")

ROOT = Path(__file__).parents[2]


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"


@contextmanager
def shops(database, ledger, action, count=1, lease=20, **environment):
    """Processes that all act at one moment."""
    command = [
        sys.executable,
        "-m",
        "tests.support.durable_shop",
        database,
        ledger,
        action,
        str(lease),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        started = []
        for _ in range(count):
            process = subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, **pipes)
            started.append(stack.enter_context(process))
            stack.callback(process.kill)
        assert [process.stdout.readline() for process in started] == ["ready\n"] * count
        moment = time.time() + 0.05
        for process in started:
            print(moment, file=process.stdin, flush=True)
        yield started


def test_processes_that_start_and_reply_at_once_make_each_effect_once(database, ledger):
    for action, status in ("start", "waiting\n"), ("reply", "ok\n"):
        with shops(database, ledger, action, 3) as started:
            assert [process.stdout.read() for process in started] == [status] * 3
    assert ledger.read_text() == "reserve tea\npack tea\npay tea\n"


def test_an_owner_that_was_frozen_past_its_lease_starts_no_further_effect(database, ledger):
    with shops(database, ledger, "start", lease=2, FATE="SIGSTOP") as [frozen]:
        os.waitpid(frozen.pid, os.WUNTRACED)
        runs = runs_of(database, ledger, 20)
        [question] = runs.start("a", "tea").questions
        assert runs.reply("a", question.id, True).status == "ok"
        frozen.send_signal(signal.SIGCONT)
        assert frozen.stdout.read() == "ok\n"
    assert ledger.read_text() == "reserve tea\npack tea\npay tea\n"


@pytest.mark.slow
def test_a_run_that_kills_its_process_again_and_again_is_halted(database, ledger):
    for _ in range(8):
        with shops(database, ledger, "start", FATE="SIGKILL", lease=1) as [doomed]:
            assert doomed.wait() == -signal.SIGKILL
    runs = runs_of(database, ledger)
    with pytest.raises(mf.ReplayMismatch, match="died 8 times in a row"):
        runs.start("a", "tea")
    assert runs.resume("a").status == "waiting"
    assert ledger.read_text() == "reserve tea\npack tea\n"


def crash(database, ledger, kills, seed, kind):
    command = [sys.executable, "-m", "tests.support.crashes", database, ledger, kills, seed, kind]
    done = subprocess.run([*map(str, command)], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("kind", ["plain", "keyed"])
def test_a_few_crashes_repeat_no_effect_and_lose_nothing(tmp_path, ledger, kind):
    assert crash(tmp_path / "runs.db", ledger, 15, 1, kind)["effects"] > 0


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(("kind", "seed"), [("plain", 2), ("keyed", 3)])
def test_many_crashes_repeat_no_effect_and_lose_nothing(database, ledger, kind, seed):
    found = crash(database, ledger, 150, seed, kind)
    assert min(found["ok"], found["replies"]) >= 10
    assert ("halted" in found) == (kind == "plain")
