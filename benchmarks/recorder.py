"""What the flight recorder, at its defaults, costs the service of `examples/service.py`.

A saturated service's throughput is the inverse of its CPU time per request, which here covers the
recorder's thread and the garbage collector. The ASGI application is called directly and the account
service has its own process, so neither a web server nor a client dilutes the cost. Each side serves
16,000 requests from 32 clients, in shuffled slices of 64, and the totals are compared.

Also printed: a third side, without the recorder too, which shows how much noise remains.
"""

import asyncio
import gc
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgflux as mf
from benchmarks import Row
from msgflux.observe import FlightRecorder, find_tapes

EXAMPLES = Path(__file__).parents[1] / "examples"
ROUNDS, CLIENTS, EACH = 250, 32, 2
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
    totals, rng = [0.0, 0.0, 0.0], random.Random(0)
    async with app.router.lifespan_context(app):
        for turn in range(-3, ROUNDS):  # the first three warm up
            # Shuffled, or the collector's regular runs could always fall on one side.
            for side in rng.sample(range(3), 3):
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
        gc.freeze()  # or a few long collections would fall on one side by chance
        ours, plain, again = asyncio.run(cpu_per_request(app, recorder))
    assert recorder.lost == 0
    assert any(tape.find("lookups.accounts.api") for tape in find_tapes(folder))
    work = "CPU of a request to the example service"
    yield Row(f"{work}, recorded", "no recorder", ours, (plain + again) / 2)
    yield Row(f"{work}, not recorded (noise)", "the same", again, plain, on_page=False)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from throughput(folder)
