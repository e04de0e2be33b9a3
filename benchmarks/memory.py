"""Whether tapes stay apart under load, and whether memory stays flat. It fails if not.

Tapes: 10,000 requests, each with its own tape, share one pipeline that has a retry, a timeout, a
limit, a worker thread and a batch. None may go on until all have begun. An entry is wrong if it is
missing, extra, or has another request's value. Memory is counted in the interpreter's allocated
blocks, after a warm-up of only 100 requests, so one object kept for each request fails the check.

The flight recorder: 200,000 requests pass through a pipeline of four calls that does no I/O, of
which one in 500 fails. The folder is small enough to be trimmed many times. As that loop never
waits, the writing thread gets few turns, so it is flushed after every 10,000.
"""

import asyncio
import gc
import resource
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row
from benchmarks.flow import aecho, echo
from msgflux.observe import FlightRecorder, find_tapes

REQUESTS = 10_000
ENTRIES = 9  # on each request's tape: one for each module in `load`'s pipeline


def blocks() -> int:
    gc.collect()
    return sys.getallocatedblocks()


def flat(row: Row, allowance: float) -> Row:
    assert row.ratio <= 1 + allowance, f"memory grew: {row}"
    return row


async def load(requests: int) -> int:
    """Run the requests all at once, and count the wrong entries."""
    everyone = asyncio.Barrier(requests)
    wrong = 0

    async def meet(x: int) -> int:
        await everyone.wait()
        return x

    pipeline = nn.Sequential(
        meet,
        nn.Parallel(
            nn.Retry(nn.Timeout(aecho, 600)), nn.Limit(echo, concurrency=16), nn.Batch(list)
        ),
    )

    async def request(i: int) -> None:
        nonlocal wrong
        with mf.Tape(values=True) as tape:
            assert await pipeline.acall(i) == (i, i, i)
        wrong += abs(len(tape.entries) - ENTRIES)
        wrong += sum(e.args != (i,) or e.output not in (i, (i, i, i)) for e in tape.entries)

    await asyncio.gather(*map(request, range(requests)))
    return wrong


def taped(runner: asyncio.Runner) -> Iterator[Row]:
    def blocks_after(requests: int) -> int:
        wrong = runner.run(load(requests))
        assert wrong == 0, f"{wrong:,} of {requests * ENTRIES:,} entries are wrong"
        runner.run(asyncio.sleep(0.1))  # lets the loop drop its finished callbacks
        return blocks()

    before, after = blocks_after(100), blocks_after(REQUESTS)
    work = f"live memory after {REQUESTS:,} concurrent taped requests"
    yield flat(Row(work, "before them", after, before, unit="blocks"), 0.01)


def recorded(folder: str) -> Iterator[Row]:
    pipeline = nn.Sequential(lambda n: n % 500, lambda n: 1 / n, str)
    recorder = FlightRecorder(folder, max_bytes=2**20)

    def serve(requests: range) -> tuple[int, int]:
        for n in requests:
            with mf.ExecutionContext(metadata={"request": n}), suppress(ZeroDivisionError):
                pipeline(n)
            if n % 10_000 == 0:
                recorder.flush()
        recorder.flush()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return blocks(), peak * (1 if sys.platform == "darwin" else 1024)

    with mf.register_global_hooks(recorder):
        early, late = serve(range(20_000)), serve(range(20_000, 200_000))
    assert recorder.lost == 0
    assert list(find_tapes(folder, request=199_500))
    after, peer = "after 200,000 recorded requests", "after 20,000"
    yield flat(Row(f"live memory {after}", peer, late[0], early[0], unit="blocks"), 0.02)
    yield flat(Row(f"peak resident memory {after}", peer, late[1], early[1], unit="B"), 0.1)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from recorded(folder)  # first, as a peak never falls
    with asyncio.Runner() as runner:
        yield from taped(runner)
