"""A replay reaches nothing outside, and leaves the rest of the process alone."""

import asyncio
import http.client
import logging
import os
import socket
import subprocess
import sys
import threading
import urllib.request
from contextlib import suppress

import anyio
import httpx
import httpx2
import openai
import pytest
import requests

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ReplayMismatch
from tests.support.effects import App, AsyncApp, Service


@pytest.fixture(params=["asyncio", "uvloop", "trio"])
def anyio_backend(request):
    return ("asyncio", {"use_uvloop": True}) if request.param == "uvloop" else request.param


def clients(url):
    """By name: a client that keeps its connection, and how to send a request with it."""
    options, sdk = {"trust_env": False}, {"api_key": "none", "base_url": url, "max_retries": 0}
    return {
        "httpx": (lambda: httpx.Client(**options), lambda client: client.post(url)),
        "httpx2": (lambda: httpx2.Client(**options), lambda client: client.post(url)),
        "requests": (requests.Session, lambda client: client.post(url, proxies={"http": ""})),
        "openai": (lambda: openai.OpenAI(**sdk), lambda client: client.models.delete("m")),
        "async httpx": (lambda: httpx.AsyncClient(**options), lambda client: client.post(url)),
        "async httpx2": (lambda: httpx2.AsyncClient(**options), lambda client: client.post(url)),
        "async openai": (lambda: openai.AsyncOpenAI(**sdk), lambda c: c.models.delete("m")),
    }


@pytest.mark.anyio
@pytest.mark.parametrize("kept_alive", [False, True])
@pytest.mark.parametrize("name", clients(""))
async def test_a_replay_sends_no_request_from_an_unmarked_module(server, name, kept_alive):
    async def close(client):
        closing = client.aclose() if hasattr(client, "aclose") else client.close()
        await closing if name.startswith("async") else None

    def plain(self):
        with suppress(Exception):  # as code that treats the request as optional does
            send(self.client)

    async def awaiting(self):
        with suppress(Exception):
            await send(self.client)

    make, send = clients(server.url)[name]
    lookup = AsyncApp(awaiting) if name.startswith("async") else App(plain)
    lookup.name, lookup.client, flow = "Lookup", make(), nn.Sequential(lookup)
    with mf.Tape(values=True) as tape:
        await flow.acall()
    if not kept_alive:
        await close(lookup.client)
        lookup.client = make()
    with pytest.raises(
        ReplayMismatch, match=r"Lookup at '0' tried to .* `external = True` on Lookup"
    ):
        await tape.areplay(flow)
    assert (len(server.requests), server.accepted) == (1, 1)
    await tape.areplay(flow, live=["0"])
    lookup.external = True
    await tape.areplay(flow)
    assert len(server.requests) == 2
    await close(lookup.client)


@pytest.mark.anyio
@pytest.mark.parametrize("what", ["connection", "process"])
async def test_a_loops_own_connections_and_processes_are_seen(server, what):
    async def body(self):
        if self.armed and what == "process":
            await anyio.run_process([sys.executable, "-c", ""])
        elif self.armed:
            await anyio.connect_tcp("127.0.0.1", server.server_port)

    app = AsyncApp(body, armed=False)
    with mf.Tape(values=True) as tape:
        await app.acall()
    app.armed = True
    with pytest.raises(ReplayMismatch, match=what):
        await tape.areplay(app)
    assert server.accepted == 0


def fetch(server):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(server.url) as response:
        return response.status


@pytest.mark.parametrize(
    "reach",
    [
        fetch,
        lambda server: socket.create_connection(("127.0.0.1", server.server_port)),
        lambda server: http.client.HTTPConnection("127.0.0.1", server.server_port).connect(),
        lambda server: subprocess.run([sys.executable, "-c", ""]),
        lambda server: os.system("exit"),
    ],
)
def test_the_standard_library_is_seen(record, server, reach):
    tape = record(App(lambda self: None))
    with pytest.raises(ReplayMismatch, match="outside any external call"):
        tape.replay(App(lambda self: reach(server)))
    assert server.accepted == 0


def test_a_resume_is_offline_only_in_the_calls_that_had_run(record, server):
    before, after = App(lambda *_: fetch(server)), App(lambda *_: fetch(server))
    flow = nn.Sequential(before, Service(ConnectionError()), after)
    tape = record(flow, fails=ConnectionError)
    with pytest.raises(ReplayMismatch, match="App at '0' tried"):
        tape.resume(flow)
    assert tape.resume(flow, external=["0"]) == 200
    assert len(server.requests) == 2


def test_observers_logging_handlers_imports_and_stubs_are_exempt(
    record, server, tmp_path, monkeypatch
):
    class Exporter(mf.ForwardHooks):
        def on_forward_end(self, call):
            fetch(server)

    class Handler(logging.Handler):
        def emit(self, record):
            fetch(server)

    def body(self):
        logger.warning("hello")
        return __import__("calls_home").status, self.ship()

    source = f"import httpx\nstatus = httpx.get({server.url!r}, trust_env=False).status_code"
    (tmp_path / "calls_home.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    logger = logging.Logger("shipped")
    logger.addHandler(Handler())
    tape, app = record(App(lambda self: None)), App(body, ship=Service())
    with mf.ExecutionContext(hooks=[Exporter()]):
        assert tape.replay(app, stubs={"ship": lambda: fetch(server)}) == (200, 200)
    del sys.modules["calls_home"]
    assert len(server.requests) == 5


def test_live_requests_beside_a_replay_are_unaffected(record, server):
    async def pause(self):
        if self.pauses:
            began.set()
            await served.wait()
        return await self.charge.acall(5)

    async def serve():
        await began.wait()
        async with httpx.AsyncClient(trust_env=False) as client:
            statuses = [(await client.get(server.url)).status_code]
        statuses.append(await asyncio.to_thread(fetch, server))
        thread = threading.Thread(target=lambda: statuses.append(fetch(server)))
        thread.start(), thread.join()
        statuses.append(await app.charge.acall(6))
        served.set()
        return statuses

    async def both():
        return await asyncio.gather(tape.areplay(app), serve())

    began, served = asyncio.Event(), asyncio.Event()
    app = AsyncApp(pause, charge=Service(), pauses=False)
    tape, app.pauses = record(app), True
    assert asyncio.run(both()) == ["5#1", [200, 200, 200, "6#2"]]


def test_an_import_installs_nothing():
    program = """if True:
        import concurrent.futures, threading
        before = threading.Thread.start, concurrent.futures.ThreadPoolExecutor.submit
        import httpx, msgflux.agents, msgflux.http, msgflux.nn as nn
        nn.Sequential(abs)(1)
        assert before == (threading.Thread.start, concurrent.futures.ThreadPoolExecutor.submit)
        assert not hasattr(httpx.HTTPTransport.handle_request, "__wrapped__")
    """
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
