"""`HTTP` under load, against a stock `httpx.AsyncClient` with the same limit on connections.

The server is another process on loopback, and answers each request after 50 ms. Each caller sends
its next request as soon as it has an answer, and there are as many connections allowed as callers.
After a warm-up, the answers and the client's CPU time are counted over a window. Time per request
is the window divided by the answers, so a ratio of 0.1 is ten times the requests.

The stock client has `Limits(max_connections=200)`, which keeps every connection. It answers in
bursts that are seconds apart, and a short window would understate it, so it gets long windows.
A second row has it keep only 20, httpx's default: it then opens a new connection for most requests,
which is cheap on loopback without TLS. The sides take turns. Each figure is a median of three.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import httpx

from benchmarks import Row
from msgflux.http import HTTP

ANSWER = (
    b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 11\r\n\r\n{"ok":true}'
)


class Cost(NamedTuple):
    seconds: float
    cpu: float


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


async def load(
    send: Callable[[str, str], Awaitable[httpx.Response]], callers: int, window: float
) -> Cost:
    answers, running = 0, True

    async def caller() -> None:
        nonlocal answers
        while running:
            assert (await send("GET", "/")).json() == {"ok": True}
            answers += 1

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(caller()) for _ in range(callers)]
        await asyncio.sleep(max(1, window / 5))
        before, start, cpu = answers, time.perf_counter(), time.process_time()
        await asyncio.sleep(window)
        while answers == before:
            await asyncio.sleep(0.05)
        count = answers - before
        cost = Cost((time.perf_counter() - start) / count, (time.process_time() - cpu) / count)
        running = False
        for task in tasks:
            task.cancel()
    return cost


async def ours(url: str, callers: int) -> Cost:
    async with HTTP(url, max_connections=callers) as api:
        return await load(api.acall, callers, 1.5)


async def stock(url: str, callers: int, kept: int | None, window: float) -> Cost:
    limits = httpx.Limits(max_connections=callers, max_keepalive_connections=kept)
    async with httpx.AsyncClient(base_url=url, limits=limits, timeout=30) as client:
        return await load(client.request, callers, window)


def rows() -> Iterator[Row]:
    os.environ["no_proxy"] = "*"
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        rounds = [
            [
                *(asyncio.run(ours(url, callers)) for callers in (16, 500, 200)),
                asyncio.run(stock(url, 200, None, 15)),
                asyncio.run(stock(url, 200, 20, 4)),
            ]
            for _ in range(3)
        ]
    at_16, at_500, at_200, peer, keeping_20 = (
        Cost(*map(statistics.median, zip(*costs, strict=True)))
        for costs in zip(*rounds, strict=True)
    )
    work, client = "time per request at 200 callers", "httpx.AsyncClient"
    yield Row(work, client, at_200.seconds, peer.seconds, 0.1)
    yield Row(work, f"{client} that keeps 20", at_200.seconds, keeping_20.seconds)
    yield Row("CPU per request at 500 callers", "at 16 callers", at_500.cpu, at_16.cpu, 1.3)


if __name__ == "__main__":
    asyncio.run(serve())
