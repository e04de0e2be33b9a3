"""Connections: reused, limited, dropped, and released with their loop."""

import asyncio
import copy
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.http import HTTP, RequestTimeoutError, ResponseTooLargeError, StatusError
from msgflux.http.internal import Client
from tests.support import until

pytestmark = pytest.mark.anyio


def start_chunks(exchange):
    exchange.send_response(200)
    exchange.send_header("Transfer-Encoding", "chunked")
    exchange.end_headers()


def send_chunk(exchange, data):
    exchange.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


def scripted(exchange):
    if exchange.path == "/drip":
        start_chunks(exchange)
        while not threading.Event().wait(0.005):  # until the client has gone
            send_chunk(exchange, b"drop")
    elif exchange.path == "/stall":
        start_chunks(exchange)
        exchange.wfile.write(b"3\r\none\r\n3\r\ntwo\r\n")
    elif exchange.path != "/silent":
        exchange.reply({"path": exchange.path})


@pytest.fixture
def server(server):
    server.handler = scripted
    return server


def streaming_client(url, **options):
    """What the models stream through. `HTTP` itself reads each answer whole."""
    limits = {"timeout": 30, "max_connections": 100, "max_response_bytes": 2**20}
    return Client(url, **limits | options)


async def path_of(api, path):
    request = api.acall("GET", path) if isinstance(api, HTTP) else api.exchange("GET", path).fetch()
    return (await request).json()["path"]


async def test_many_callers_share_a_few_connections(server):
    together = threading.Barrier(4, timeout=20)
    server.handler = lambda exchange: (together.wait(), scripted(exchange))
    async with HTTP(server.url, max_connections=4) as api:

        async def get(path):
            return await path_of(api, path)

        paths = [f"/{n}" for n in range(100)]
        assert await nn.Map(get, limit=50).acall(paths) == paths
        assert server.accepted == 4
    await until(lambda: not server.connections)


async def test_after_500_cancelled_requests_on_a_pool_of_2_the_next_succeeds(server):
    api = HTTP(server.url, max_connections=2)
    for turns in range(100):  # each round is cancelled one turn of the loop later than the last
        async with anyio.create_task_group() as group:
            for path in ("/silent", "/stall", "/", "/silent", "/stall"):
                group.start_soon(api.acall, "GET", path)
            for _ in range(turns):
                await anyio.sleep(0)
            group.cancel_scope.cancel()
    await until(lambda: not server.connections)
    assert len(server.requests) > 20
    assert await path_of(api, "/next") == "/next"


@pytest.mark.parametrize("again", [False, True])
def test_asyncio_may_cancel_at_any_turn_and_again_in_the_clean_up(server, again):
    api = HTTP(server.url, max_connections=1, timeout=10)

    async def main():
        for turns in range(120):
            task = asyncio.create_task(api.acall("GET", "/stall" if turns % 2 else "/"))
            for _ in range(turns // 2):
                await asyncio.sleep(0)
            while task.cancel() and again:
                await asyncio.sleep(0)
            await asyncio.wait([task])
            assert task.cancelled() or task.result().json() == {"path": "/"}
            assert await path_of(api, "/next") == "/next"
        assert asyncio.all_tasks() == {asyncio.current_task()}
        await until(lambda: len(server.connections) == 1)

    asyncio.run(main())


@pytest.mark.parametrize(("path", "stage"), [("/silent", "for an answer"), ("/drip", "reading")])
async def test_a_silent_or_dripping_server_meets_the_deadline(server, path, stage):
    with pytest.raises(RequestTimeoutError, match=f"deadline of 0.3 s .*{stage}"):
        await HTTP(server.url, timeout=0.3).acall("GET", path)
    await until(lambda: not server.connections)


async def test_the_deadline_includes_the_queue(server):
    api = streaming_client(server.url, timeout=0.3, max_connections=1)
    async with api.exchange("GET", "/stall") as holder:
        with pytest.raises(RequestTimeoutError, match="max_connections"):
            await path_of(api, "/")
        with pytest.raises(RequestTimeoutError, match="reading"):
            await anext(holder)
    assert len(server.requests) == 1


async def test_a_connection_that_the_server_closed_is_replaced(server):
    def reply_and_close(exchange):
        scripted(exchange)
        exchange.connection.shutdown(2)

    server.handler = reply_and_close
    api = HTTP(server.url)
    for path in ("/a", "/b"):
        assert await path_of(api, path) == path
        await until(lambda: not server.connections)


async def test_spare_connections_expire(server, monkeypatch):
    api = streaming_client(server.url)
    async with api.exchange("GET", "/") as first:
        await first.aread()
        await path_of(api, "/")
    assert len(server.connections) == 2
    monkeypatch.setattr("msgflux.http._pool.KEEP_ALIVE", 0)
    await path_of(api, "/")
    await until(lambda: len(server.connections) == 1)


async def test_closing_lets_a_request_finish_and_a_later_one_reconnect(server):
    api = streaming_client(server.url)
    async with api.exchange("GET", "/a") as reply:
        await api.aclose()
        assert (await reply.aread()).json() == {"path": "/a"}
    await until(lambda: not server.connections)
    assert await path_of(api, "/b") == "/b"


@pytest.mark.parametrize("how", ["aclose", "close", "drop"])
async def test_the_connections_of_every_loop_are_released(server, how, no_collector):
    api = HTTP(server.url)
    await api.acall("GET", "/")
    await anyio.to_thread.run_sync(lambda: api("GET", "/"))  # on the background loop
    assert len(server.connections) == 2
    if how == "aclose":
        await api.aclose()
    elif how == "close":
        await anyio.to_thread.run_sync(api.close)
    else:
        api = None
    await until(lambda: not server.connections)


def test_one_module_serves_loops_in_turn_and_each_releases_its_connection(server):
    api = HTTP(server.url, max_connections=1)
    for backend in ("asyncio", "asyncio", "trio", "trio"):
        assert anyio.run(path_of, api, "/a", backend=backend) == "/a"
        anyio.run(until, lambda: not server.connections)
    assert server.accepted == 4


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_module_may_be_dropped_just_as_its_loop_ends(server, backend, caplog):
    async def main(turns):
        await HTTP(server.url).acall("GET", "/")
        for _ in range(turns):
            await anyio.sleep(0)

    for turns in range(8):
        anyio.run(main, turns, backend=backend)
    anyio.run(until, lambda: not server.connections)
    assert not caplog.records


def test_threads_share_the_limit(server):
    inside = threading.Lock()

    def alone(exchange):
        free = inside.acquire(blocking=False)
        threading.Event().wait(0.002)
        if free:
            inside.release()
        exchange.reply({"path": exchange.path}, 200 if free else 409)

    async def main(name):
        return {await path_of(api, f"/{name}") for _ in range(20)}

    server.handler, api = alone, HTTP(server.url, max_connections=1)
    names = ["asyncio", "trio", "asyncio"]
    with ThreadPoolExecutor(3) as threads:
        seen = list(threads.map(lambda name: anyio.run(main, name, backend=name), names))
    assert (seen, server.accepted) == ([{f"/{name}"} for name in names], 3)


FORK = """
import asyncio, os, sys, warnings
from msgflux.http import HTTP

api = HTTP(sys.argv[1], max_connections=1, timeout=10)
api("GET", "/before")
warnings.filterwarnings("ignore", ".*multi-threaded")

async def fork_while_the_only_permit_is_held():
    async with api._client.exchange("GET", "/held"):
        if await asyncio.to_thread(fork):
            sys.exit("the child failed")

def fork():
    if not (child := os.fork()):
        api("GET", "/child")
        asyncio.run(api.acall("GET", "/child"))
        api.close()
        os._exit(0)
    return os.waitpid(child, 0)[1]

asyncio.run(fork_while_the_only_permit_is_held())
api("GET", "/after")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_its_own_connections_and_exit_is_silent(server):
    ports = []
    server.handler = lambda exchange: (ports.append(exchange.client_address), scripted(exchange))
    command = [sys.executable, "-W", "error", "-c", FORK, server.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    before, held, child, child_again, after = ports
    assert before == after
    assert len({before, held, child, child_again}) == 4


async def test_a_copy_of_a_used_module_has_its_own_connections(server):
    api = HTTP(server.url, timeout=7, max_connections=3)
    await api.acall("GET", "/")
    for clone in (copy.deepcopy(api), pickle.loads(pickle.dumps(api))):
        assert await path_of(clone, "/a") == "/a"
        assert repr(clone) == f"HTTP('{server.url}', timeout=7, max_connections=3)"
    assert server.accepted == 3


async def test_a_given_transport_is_shared_by_copies_and_closed(server):
    api = streaming_client(server.url, transport=httpx.AsyncHTTPTransport())
    async with api.exchange("GET", "/stall") as reply:
        await anext(reply)
    assert [await path_of(one, "/a") for one in (api, copy.deepcopy(api))] == ["/a", "/a"]
    await api.aclose()
    assert server.accepted == 2
    await until(lambda: not server.connections)


async def test_a_stream_delivers_each_chunk_as_it_comes_and_keeps_its_connection(server):
    seen = threading.Semaphore(0)

    def in_step(exchange):
        start_chunks(exchange)
        for chunk in (b"a", b"b"):
            send_chunk(exchange, chunk)
            seen.acquire(timeout=20)
        send_chunk(exchange, b"")

    server.handler, api, chunks = in_step, streaming_client(server.url), []
    for _ in range(2):
        async with api.exchange("POST", "/", json={}) as reply:
            async for chunk in reply:
                chunks.append(chunk)
                await anyio.sleep(0)
                seen.release()
    assert (chunks, server.accepted) == ([b"a", b"b"] * 2, 1)


@pytest.mark.parametrize("path", ["/drip", "/stall"])
async def test_a_stream_left_in_mid_body_drops_its_connection(server, path):
    api = streaming_client(server.url, max_connections=1)

    async def relay():
        async with api.exchange("GET", path) as reply:
            async for chunk in reply:
                await mf.aemit(chunk)

    async with api.exchange("GET", path):
        pass
    async with api.exchange("GET", path) as reply:
        await anext(reply)
    async with mf.astream(relay) as stream:
        await anext(aiter(stream))
    await until(lambda: not server.connections)
    assert await path_of(api, "/next") == "/next"


async def test_a_stream_has_the_same_cap_and_errors(server):
    api = streaming_client(server.url, max_response_bytes=10, max_connections=1)
    async with api.exchange("GET", "/drip") as reply:
        assert [await anext(reply), await anext(reply)] == [b"drop", b"drop"]
        with pytest.raises(ResponseTooLargeError):
            await anext(reply)
    server.handler = lambda exchange: exchange.reply(b"why", 400)
    for _ in range(2):
        with pytest.raises(StatusError) as caught:
            await api.exchange("GET", "/").__aenter__()
        assert caught.value.response.text == "why"
    assert server.accepted == 2
