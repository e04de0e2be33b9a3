import os
import subprocess
import sys

import pytest

import agent
from tests.support.model_server import ModelServer, call, refuses, says


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


def run(*args, **env):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OPENAI_")}
    return subprocess.run(
        [sys.executable, "-W", "error", agent.__file__, *args],
        env=inherited | {"PYTHONIOENCODING": "utf-8"} | env,
        capture_output=True,
        encoding="utf-8",
    )


def test_with_no_server_it_says_that_the_model_is_scripted():
    result = run()
    assert result.returncode == 0, result.stderr
    assert "running a scripted model" in result.stdout.splitlines()[0]
    assert "intent: delivery\nreply: Your order is at the depot" in result.stdout


def test_it_uses_the_server_that_the_environment_names(server):
    draft = says('{"reply": "No such order.", "escalate": true}')
    server.script(says(calls=[call("order_status", order="Z9")]), draft)
    result = run("Where is Z9?", "--model", "small", OPENAI_BASE_URL=server.base_url)
    assert result.returncode == 0, result.stderr
    assert "scripted" not in result.stdout
    assert result.stdout.endswith("reply: No such order.\nescalate: True\ntokens: 30\n")
    assert server.bodies[-1]["model"] == "small"
    assert server.bodies[-1]["messages"][-1]["content"] == "Error: There is no order Z9."


def test_a_refusal_by_the_server_is_an_error_without_a_traceback(server):
    server.script(refuses(401, "Who are you?"))
    result = run(OPENAI_BASE_URL=server.base_url)
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")
