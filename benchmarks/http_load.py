"""The CPU time of one request through `HTTP`, against httpx2's `AsyncClient` and aiohttp.

The server is another process on loopback, and answers each request with 11 bytes of JSON after
50 ms. There are 200 callers, and each sends its next request as soon as it has parsed an answer.
Every client may open and keep 200 connections, and has a timeout of 30 s. After a warm-up, the
client's CPU time over 2 s is divided by the answers. The clients take turns on asyncio, and each
figure is the median of five rounds.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

import aiohttp
import httpx2

from benchmarks import Row
from msgflux.http import HTTP

CALLERS = 200
ANSWER = (
    b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 11\r\n\r\n{"ok":true}'
)


async def serve() -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while await reader.readuntil(b"\r\n\r\n"):
                await asyncio.sleep(0.05)
                writer.write(ANSWER)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)  # until the benchmark has ended


async def cpu_per_request(get: Callable[[], Awaitable[object]]) -> float:
    answers, running = 0, True

    async def caller() -> None:
        nonlocal answers
        while running:
            assert await get() == {"ok": True}
            answers += 1

    async with asyncio.TaskGroup() as group:
        for _ in range(CALLERS):
            group.create_task(caller())
        while answers < 3 * CALLERS:
            await asyncio.sleep(0.05)
        before, start = answers, time.process_time()
        await asyncio.sleep(2)
        running = False
        return (time.process_time() - start) / (answers - before)


async def with_msgflux(url: str) -> float:
    async def get() -> object:
        return (await api.acall("GET", "/")).json()

    async with HTTP(url, max_connections=CALLERS, timeout=30) as api:
        return await cpu_per_request(get)


async def with_httpx2(url: str) -> float:
    async def get() -> object:
        return (await client.get("/")).json()

    limits = httpx2.Limits(max_connections=CALLERS, max_keepalive_connections=CALLERS)
    async with httpx2.AsyncClient(base_url=url, limits=limits, timeout=30) as client:
        return await cpu_per_request(get)


async def with_aiohttp(url: str) -> float:
    async def get() -> object:
        async with session.get("/") as response:
            return await response.json()

    connector, timeout = aiohttp.TCPConnector(limit=CALLERS), aiohttp.ClientTimeout(30)
    async with aiohttp.ClientSession(url, connector=connector, timeout=timeout) as session:
        return await cpu_per_request(get)


def rows() -> Iterator[Row]:
    os.environ["no_proxy"] = "*"
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        clients = with_msgflux, with_httpx2, with_aiohttp
        rounds = [[asyncio.run(client(url)) for client in clients] for _ in range(5)]
    ours, of_httpx2, of_aiohttp = map(statistics.median, zip(*rounds, strict=True))
    work = f"CPU per HTTP request at {CALLERS} callers"
    yield Row(work, "httpx2", ours, of_httpx2)
    yield Row(work, "aiohttp", ours, of_aiohttp)


if __name__ == "__main__":
    asyncio.run(serve())
