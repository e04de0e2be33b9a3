"""SIGTERM loses no tape, and ends a process as it would have without the flight recorder."""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support import require

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")
KILLED = -signal.SIGTERM

# The disk is slow enough that nearly all of 30 tapes still wait when the signal comes.
PRELUDE = """
import asyncio, contextlib, ctypes, functools, multiprocessing, operator, os, signal, sys
import threading, time
import msgflux as mf, msgflux.nn as nn
from msgflux.observe import FlightRecorder

os.fsync = lambda descriptor: time.sleep(0.02)

def hang_disk():
    os.fsync = lambda descriptor: threading.Event().wait()

def start():
    mf.register_global_hooks(recorder := FlightRecorder("tapes"))
    return recorder

def work(count=30):
    for _ in range(count):
        with contextlib.suppress(ValueError):
            nn.Lambda(int)("x")

def term():
    os.kill(os.getpid(), signal.SIGTERM)

def say(*words):
    print(*words, flush=True)

def hang_in_c(kind, word):
    # It speaks from C, so that no Python runs between that and the second lock.
    libc, mutex = kind(None), ctypes.create_string_buffer(64)
    lock = functools.partial(libc.pthread_mutex_lock, mutex)
    speak = functools.partial(libc.puts, word.encode())
    list(map(operator.call, [lock, speak, functools.partial(libc.fflush, None), lock]))
"""
NO_HANDLER = "signal.signal(signal.SIGTERM, signal.SIG_DFL)  # coverage installs one\n"


@contextmanager
def running(folder, code, *arguments, **options):
    (folder / "job.py").write_text(PRELUDE + code)
    with subprocess.Popen(
        [sys.executable, *(arguments or ["job.py"])],
        cwd=folder,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def tapes(folder):
    return len(list(folder.glob("tapes/*.jsonl.gz")))


def ending(folder, code):
    """A script's status and output, and its number of tapes. It gets SIGTERM if it says "ready"."""
    with running(folder, NO_HANDLER + textwrap.dedent(code), stderr=subprocess.STDOUT) as process:
        if "ready" in code:
            assert process.stdout.readline() == "ready\n"
            process.terminate()
        output, _ = process.communicate(timeout=60)
    return process.returncode, output, tapes(folder)


FREES_THE_GIL, HOLDS_THE_GIL = (f"hang_in_c(ctypes.{kind}, 'ready')" for kind in ("CDLL", "PyDLL"))
SCRIPTS = {
    "no handler": ("start(); work(); term(); say('ran on')", KILLED, ""),
    "asleep": ("start(); work(); say('ready'); time.sleep(600)", KILLED, ""),
    "in C": (f"start(); work(); {FREES_THE_GIL}", KILLED, ""),
    "in C with no tape waiting": (
        f"r = start(); work(); r.flush(); time.sleep(0.2); {HOLDS_THE_GIL}",
        KILLED,
        "",
    ),
    "exiting": (
        """
        threading.Thread(target=lambda: (threading.main_thread().join(), term())).start()
        start(); work()
        """,
        KILLED,
        "",
    ),
    "two recorders": (
        """
        for _ in range(2):
            with mf.ExecutionContext(hooks=[FlightRecorder("tapes")]):
                work(15)
        term()
        """,
        KILLED,
        "",
    ),
    "made in a thread": (
        """
        threading.Thread(target=lambda: (start(), work(), say('ready'))).start()
        time.sleep(600)
        """,
        KILLED,
        "",
    ),
    "ignored": (
        """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        start(); work(); term(); say(signal.getsignal(signal.SIGTERM).name)
        """,
        0,
        "SIG_IGN\n",
    ),
    "a handler that exits at once": (
        """
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
        start(); work(); term()
        """,
        7,
        "",
    ),
    "a later handler that calls the one before": (
        """
        start(); work(15)
        before = signal.signal(signal.SIGTERM, lambda *_: say(before.name) or sys.exit(7))
        work(15); term()
        """,
        7,
        "SIG_DFL\n",
    ),
    "a handler that lets work go on, and then raises the signal again": (
        """
        signal.signal(signal.SIGTERM, lambda *_: say('handled'))
        start(); work(15); term(); work(15)
        signal.signal(signal.SIGTERM, signal.SIG_DFL); term()
        """,
        KILLED,
        "handled\n",
    ),
    "a loop's handler": (
        """
        async def main():
            stop = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            work(15); term(); await stop.wait(); work(15); os._exit(7)
        start(); asyncio.run(main())
        """,
        7,
        "",
    ),
    "while a tape is being queued": (
        """
        def start_thread(self, start=threading.Thread.start):
            term(); start(self)
        r = start(); work(29); r.flush(); time.sleep(0.2)
        threading.Thread.start = start_thread
        work(1); say('ran on')
        """,
        KILLED,
        "",
    ),
    "for a child that has just been forked": (
        """
        import warnings; warnings.simplefilter('ignore')
        os.register_at_fork(after_in_child=lambda: time.sleep(0.2))
        start(); work()
        if not (child := os.fork()):
            time.sleep(600)
        os.kill(child, signal.SIGTERM)
        say(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        """,
        0,
        "-15\n",
    ),
}


@pytest.mark.parametrize(("code", "status", "output"), SCRIPTS.values(), ids=SCRIPTS)
def test_a_script_keeps_its_tapes_and_ends_as_usual(tmp_path, code, status, output):
    assert ending(tmp_path, code) == (status, output, 30)


def test_an_import_installs_nothing(tmp_path):
    code = "say(signal.getsignal(signal.SIGIO).name, threading.active_count()); term()"
    assert ending(tmp_path, code) == (KILLED, "SIG_DFL 1\n", 0)


def test_a_call_that_is_abandoned_at_exit_disturbs_nothing(tmp_path):
    code = "start(); work(); (call := nn.Lambda(asyncio.sleep).acall(0)).send(None)"
    status, output, count = ending(tmp_path, code)
    assert (status, output) == (0, "")
    assert count >= 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("work(); term()", KILLED),
        (f"work(); {FREES_THE_GIL}", KILLED),
        (f"work(); {HOLDS_THE_GIL}", -getattr(signal, "SIGALRM", 0)),
        ("signal.signal(signal.SIGTERM, lambda *_: None); work(); term(); work(); sys.exit(7)", 7),
    ],
    ids=["no handler", "in C", "in C that lets no thread run", "a handler"],
)
def test_a_hung_disk_does_not_keep_the_process_alive(tmp_path, code, status):
    assert ending(tmp_path, f"hang_disk(); start(); {code}") == (status, "", 0)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_that_terminates_its_workers_keeps_their_tapes(tmp_path, method):
    code = f"""
        start()
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.map(work, [15] * 4)
    """
    assert ending(tmp_path, code) == (0, "", 60)


APP = """
import anyio

def answer(path):
    if path == "/late":  # it fails during the graceful shutdown
        say("ready"); time.sleep(1)
    work()

def wsgi(environ, respond):
    answer(environ["PATH_INFO"])
    respond("200 OK", [])
    return []

async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        if os.environ["MADE"] == "in the lifespan":
            start()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        say("shut down")
        return await send({"type": "lifespan.shutdown.complete"})
    await anyio.to_thread.run_sync(answer, scope["path"])
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})

if os.environ["MADE"] == "at import":
    start()
if __name__ == "__main__":
    import uvicorn
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # coverage installs a handler
    uvicorn.run(asgi, fd=int(sys.argv[1]), log_level="warning")
"""
UVICORN = "-m uvicorn job:asgi --fd {} --log-level warning"
GUNICORN = "-m gunicorn --bind fd://{} --no-control-socket --log-level warning --workers 2"
WORKERS = ["job:wsgi -k sync", "job:wsgi -k gthread", "job:asgi -k uvicorn.workers.UvicornWorker"]


def served(folder, command, made="at import", early=True):
    """A server's status and number of tapes, after a SIGTERM that comes during a request."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        options = {"pass_fds": [fd], "env": os.environ | {"MADE": made}}
        with running(folder, APP, *command.format(fd).split(), **options) as process:
            if early:
                httpx.get(url, trust_env=False, timeout=60).raise_for_status()
            late = thread.submit(httpx.get, f"{url}/late", trust_env=False, timeout=60)
            assert process.stdout.readline() == "ready\n"
            process.terminate()
            output, _ = process.communicate(timeout=60)
            late.result().raise_for_status()
    assert ("shut down" in output) == ("wsgi" not in command)
    return process.returncode, tapes(folder)


@pytest.mark.parametrize("made", ["at import", "in the lifespan"])
@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("job.py {}", KILLED),
        pytest.param(UVICORN, KILLED, marks=pytest.mark.slow),
        pytest.param(f"{UVICORN} --workers 2", 0, marks=pytest.mark.slow),
    ],
    ids=["run", "command", "workers"],
)
def test_uvicorn_keeps_its_tapes(tmp_path, command, status, made):
    assert served(tmp_path, command, made) == (status, 60)


@pytest.mark.slow
@pytest.mark.parametrize("preload", ["", "--preload"])
@pytest.mark.parametrize("worker", WORKERS)
def test_gunicorn_keeps_its_tapes(tmp_path, worker, preload):
    require(importlib.util.find_spec("gunicorn"), "needs gunicorn")
    assert served(tmp_path, f"{GUNICORN} {worker} {preload}") == (0, 60)


@pytest.mark.slow
def test_a_worker_whose_first_call_comes_after_the_signal_keeps_its_tapes(tmp_path):
    require(importlib.util.find_spec("gunicorn"), "needs gunicorn")
    assert served(tmp_path, f"{GUNICORN} {WORKERS[2]} --preload", early=False) == (0, 30)
