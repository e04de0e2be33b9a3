"""Debian's Firefox, driven through WebDriver BiDi, since Playwright needs a build of its own."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from tests.support import require

# Under remote control it turns off its updates and telemetry. With no DNS, nothing else calls out.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}
ENTER = "\ue007"


class Tab:
    """It keeps what its pages log as errors, in `errors`."""

    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, itertools.count(), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.getTree")["contexts"][0]["context"]

    def _send(self, method, **params):
        self._socket.send(
            json.dumps({"id": (sent := next(self._ids)), "method": method, "params": params})
        )
        while (message := json.loads(self._socket.recv(60))).get("id") != sent:
            if message["params"].get("level") == "error":
                self.errors.append(message["params"]["text"])
        return message.get("result", message)

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def type(self, keys):
        presses = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        actions = [{"type": "key", "id": "keyboard", "actions": presses}]
        self._send("input.performActions", context=self._context, actions=actions)

    def value(self, expression):
        """`None` while a page is on its way."""
        options = {"target": {"context": self._context}, "awaitPromise": True}
        answer = self._send(
            "script.evaluate", expression=f"JSON.stringify({expression})", **options
        )
        return json.loads(answer.get("result", {}).get("value", "null"))

    def wait_for(self, expression, wanted):
        deadline = time.monotonic() + 30
        while (found := self.value(expression)) != wanted and time.monotonic() < deadline:
            time.sleep(0.05)
        assert found == wanted, found

    def expect(self, selector, texts):
        """Wait until the elements have these texts."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        self.wait_for(f"{elements}.map(one => one.textContent)", texts)


@contextmanager
def firefox():
    require(shutil.which("firefox-esr"), "firefox-esr on PATH")
    require(find_spec("websockets"), "websockets, from the `slow` dependency group")
    from websockets.sync.client import connect

    with ExitStack() as stack:
        profile = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in PREFERENCES.items())
        (profile / "user.js").write_text("".join(lines))
        options = [
            "--headless",
            "--no-remote",
            "--remote-debugging-port",
            "0",
            "--profile",
            profile,
        ]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(
            ["firefox-esr", *options, "about:blank"],
            env=os.environ | {"HOME": str(profile)},
            process_group=0,
            **quiet,
        )
        stack.enter_context(process)
        stack.callback(os.killpg, process.pid, signal.SIGKILL)
        announced, deadline = profile / "WebDriverBiDiServer.json", time.monotonic() + 90
        while not (announced.exists() and announced.read_text().rstrip().endswith("}")):
            assert time.monotonic() < deadline, "Firefox did not start"
            time.sleep(0.1)
        port = json.loads(announced.read_text())["ws_port"]
        yield Tab(stack.enter_context(connect(f"ws://127.0.0.1:{port}/session", proxy=None)))
