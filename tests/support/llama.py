"""A real llama.cpp server with a small model, "smol". It proves the protocol, not quality."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.support import require

SERVE = Path(__file__).parents[2] / "scripts" / "llm" / "serve"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "msgflux-llm")
PATIENCE = 900  # seconds; the first start installs the server and the model


@contextmanager
def llama_server():
    """Run the server on a free loopback port, and yield its base URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([SERVE, str(port)], stdout=log, stderr=log, process_group=0) as process,
    ):
        try:
            deadline = time.monotonic() + PATIENCE
            while not _healthy(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    said = log.read()[-4000:].decode(errors="replace")
                    raise RuntimeError(f"{SERVE} did not start:\n{said}")
                time.sleep(0.2)
            yield f"{url}/v1"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any installer that it started


def _healthy(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).status_code == 200
    except httpx.TransportError:
        return False


@pytest.fixture(scope="session")
def llama():
    """The base URL of one server for the whole run. Only CI installs it unasked."""
    installed = (CACHE / "smol.gguf").exists() and (CACHE / "llama/bin/llama-server").exists()
    require(
        installed or (os.environ.get("CI") == "true" and shutil.which("micromamba")),
        "llama.cpp and a model; run scripts/llm/serve once, with micromamba, to install them",
    )
    with llama_server() as base_url:
        yield base_url
