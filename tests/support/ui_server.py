"""`msgflux ui` in a process of its own. As a script, it checks an installed copy on a tape."""

import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import httpx

LINKED = re.compile(r'(?:src=|href=|from )"(?:\./)?(\w+\.(?:js|css))"')


@contextmanager
def ui(folder, *options, **popen):
    """Yields the address that it prints. It must report no fault of its own."""
    command = [sys.executable, "-m", "msgflux", "ui", folder, *(options or ["--no-browser"])]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **popen) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
            errors = server.stderr.read()
    assert "Traceback" not in errors, errors


def client(address):
    return httpx.Client(base_url=address, trust_env=False, timeout=60)


def check_installed(tape):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(tape, folder)
        with ui(folder) as address, client(address) as pages:
            wanted, served = {""}, set()
            while wanted - served:
                response = pages.get(name := min(wanted - served)).raise_for_status()
                assert ("html" in response.headers["content-type"]) == (not name), name
                wanted |= {*LINKED.findall(response.text)}
                served.add(name)
            [row] = pages.get("api/requests").json()["rows"]
            assert pages.get("api/tape", params={"file": row["file"]}).json()["viewer"]
    print(f"served {len(served)} files and a tape")


if __name__ == "__main__":
    check_installed(sys.argv[1])
