"""What it costs to decompress a body, and how long that keeps other tasks waiting.

Bodies come from a mock transport, in one chunk, so no read gives the loop a turn. Figures are CPU
time. The peer is the standard library's `gzip`, which reads the same body in one go.
"""

import asyncio
import gzip
import io
import json
import time
from collections.abc import Iterator
from functools import partial

import httpx

from benchmarks import Row, race
from msgflux.http import HTTP

LAYERS = 2


def fetch(body: bytes, content: bytes, stalls: list[float]) -> None:
    """Fetch the body, and note the longest time for which another task could not run."""

    def answer(request: httpx.Request) -> httpx.Response:
        headers = {"Content-Encoding": ", ".join(["gzip"] * LAYERS)}
        return httpx.Response(200, headers=headers, stream=httpx.ByteStream(body))

    async def watch() -> None:
        api = HTTP("http://127.0.0.1", transport=httpx.MockTransport(answer))
        call, longest = asyncio.create_task(api.acall("GET", "/")), 0.0
        while not call.done():
            start = time.process_time()
            await asyncio.sleep(0)
            longest = max(longest, time.process_time() - start)
        assert call.result().content == content
        stalls.append(longest)

    asyncio.run(watch())


def unpack(body: bytes) -> None:
    for _ in range(LAYERS):
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read()


def rows() -> Iterator[Row]:
    text = json.dumps([{"id": n, "name": f"item {n}"} for n in range(500_000)]).encode()
    cases = [
        ("100,000 empty gzip members", gzip.compress(b"") * 100_000, b""),
        (f"{len(text) // 10**6} MB of JSON", gzip.compress(text), text),
    ]
    for name, inner, content in cases:
        body = gzip.compress(inner)
        stalls: list[float] = []
        sides = {"ours": partial(fetch, body, content, stalls), "gzip": partial(unpack, body)}
        times = race(sides, repeats=3, clock=time.process_time)
        yield Row(f"a body of {name}", "gzip", times["ours"], times["gzip"])
        yield Row(f"the loop's longest wait, for {name}", "gzip", min(stalls), times["gzip"])
