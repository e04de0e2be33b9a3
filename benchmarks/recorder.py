"""What the flight recorder costs the example service, and whether memory stays flat.

A saturated service's throughput is the inverse of its CPU time per request, so a ratio of 1/0.95
keeps 0.95 of it. CPU time covers the recorder's thread and the garbage collector, and leaves out
the time that other programs take. The sides alternate in slices of 64 requests from 32 clients, and
the totals are compared. One slice differs from the next by more than the recorder costs, so each
side serves 76,800 requests. The order is shuffled in each round, since the collector has a rhythm
that a fixed order could fall in with. A third side, also without the recorder, shows how much noise
remains. The ASGI application is called directly and the account service has its own process, so
neither a web server nor a client dilutes the cost. What exists at start-up is frozen, or a few long
collections would fall on one side by chance.

For memory, 200,000 requests pass through a pipeline of four calls that does no I/O, of which one
in 500 fails. The folder is small enough to be trimmed many times. As that loop never waits, the
writing thread gets few turns, so it is flushed after every 10,000.
"""

import asyncio
import gc
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row
from msgflux.observe import FlightRecorder, find_tapes

EXAMPLES = Path(__file__).parents[1] / "examples"
ROUNDS, CLIENTS, EACH = 1200, 32, 2
ACCOUNTS = """
import sys, accounts
with accounts.account_server() as url:
    print(url, flush=True)
    sys.stdin.read()
"""


@contextmanager
def account_process() -> Iterator[str]:
    command, pipe = [sys.executable, "-c", ACCOUNTS], subprocess.PIPE
    with subprocess.Popen(command, cwd=EXAMPLES, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout is not None
        yield process.stdout.readline().strip()


async def client(app: Any, user: int) -> None:
    body = json.dumps({"text": "My card never arrived", "user_id": str(user)}).encode()
    headers = [(b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": "/triage", "query_string": b""}

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    async def send(message: dict[str, Any]) -> None:
        assert message.get("status", 200) == 200

    for _ in range(EACH):
        await app({**scope, "headers": headers}, receive, send)


async def cpu_per_request(app: Any, recorder: FlightRecorder) -> list[float]:
    """With the recorder, without it, and without it again."""
    totals, dice = [0.0, 0.0, 0.0], random.Random(0)
    async with app.router.lifespan_context(app):
        for turn in range(-3, ROUNDS):  # the first three warm up
            for side in dice.sample(range(3), 3):
                start = time.process_time()
                with mf.register_global_hooks(recorder) if side == 0 else nullcontext():
                    await asyncio.gather(*(client(app, user) for user in range(CLIENTS)))
                recorder.flush()
                totals[side] += (time.process_time() - start) * (turn >= 0)
    return [total / (ROUNDS * CLIENTS * EACH) for total in totals]


def throughput(folder: str) -> Iterator[Row]:
    sys.path.insert(0, str(EXAMPLES))
    from service import create_app, sample_router

    recorder = FlightRecorder(folder)
    with account_process() as upstream:
        app = create_app(sample_router(), upstream)
        gc.collect()
        gc.freeze()
        ours, plain, again = asyncio.run(cpu_per_request(app, recorder))
    assert recorder.lost == 0
    assert any(tape.find("lookups.accounts.api") for tape in find_tapes(folder))
    work = "CPU per request of the example service"
    yield Row(f"{work}, recorded", "no recorder", ours, (plain + again) / 2, 1 / 0.95)
    yield Row(f"{work}, not recorded (noise)", "the same", again, plain)


def memory(folder: str) -> Iterator[Row]:
    pipeline = nn.Sequential(lambda n: n % 500, lambda n: 1 / n, str)
    recorder = FlightRecorder(folder, max_bytes=2**20)

    def serve(requests: range) -> tuple[int, int]:
        for n in requests:
            with mf.ExecutionContext(metadata={"request": n}), suppress(ZeroDivisionError):
                pipeline(n)
            if n % 10_000 == 0:
                recorder.flush()
        recorder.flush()
        gc.collect()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return sys.getallocatedblocks(), peak * (1 if sys.platform == "darwin" else 1024)

    with mf.register_global_hooks(recorder):
        early, late = serve(range(20_000)), serve(range(20_000, 200_000))
    assert recorder.lost == 0
    assert list(find_tapes(folder, request=199_500))
    after, peer = "after 200,000 recorded requests", "after 20,000"
    yield Row(f"live memory blocks {after}", peer, late[0], early[0], 1.02, "blocks")
    yield Row(f"peak resident memory {after}", peer, late[1], early[1], 1.1, "B")


def rows() -> Iterator[Row]:
    for measure in (memory, throughput):  # memory first, as a peak never falls
        with tempfile.TemporaryDirectory() as folder:
            yield from measure(folder)
