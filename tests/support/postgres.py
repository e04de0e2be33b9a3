"""A PostgreSQL server of the test's own, on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from tests.support import require

_numbers = itertools.count()


class Server:
    def __init__(self, programs, folder):
        self._programs, self._data = programs, Path(folder, "data")
        self._user = {"user": "nobody"} if os.name == "posix" and os.getuid() == 0 else {}
        if self._user:  # it refuses to run as root
            shutil.chown(folder, **self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._run("initdb", "--username=tests", "--auth=trust", "--no-sync")

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k ''"
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", self._data / "log")

    def stop(self):
        """At once, as in a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self):
        name, address = f"runs{next(_numbers)}", f"postgresql://tests@127.0.0.1:{self._port}"
        import psycopg  # late, since only the slow tests have it

        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{address}/{name}"

    def _run(self, program, *args):
        command = [self._programs / program, "-D", self._data, *args]
        subprocess.run(command, check=True, capture_output=True, cwd="/", **self._user)


@contextmanager
def postgres_server():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    require(found, "PostgreSQL's server, such as Debian's `postgresql`")
    require(find_spec("psycopg"), "psycopg, from the `slow` dependency group")
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(found).parent, folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()
