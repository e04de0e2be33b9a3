"""What a fan-out costs, and whether tapes stay apart and are freed under load.

Ten-way: both sides get the same ten functions, which return their argument, and give a dict. Both
run plain functions in threads. Each figure is the best of 100 interleaved runs of 5 calls.

Load: 10,000 requests, each with its own tape, share one pipeline that has a retry, a timeout, a
limit, a worker thread and a batch. None may go on until all have begun. An entry is wrong if it is
missing, extra, or has another request's value. Memory is counted in the interpreter's allocated
blocks, after a warm-up of only 100 requests: one object kept for each request misses the target.
"""

import asyncio
import gc
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row, compare

CALLS = 5
REQUESTS = 10_000
ENTRIES = 9  # on each request's tape: one for each module in `load`'s pipeline


def echo(x: int) -> int:
    return x


async def aecho(x: int) -> int:
    return x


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


def blocks(runner: asyncio.Runner) -> int:
    runner.run(asyncio.sleep(0.1))  # lets the loop drop its finished callbacks
    gc.collect()
    return sys.getallocatedblocks()


def load_rows(runner: asyncio.Runner) -> Iterator[Row]:
    runner.run(load(100))
    before = blocks(runner)
    wrong = runner.run(load(REQUESTS))
    after = blocks(runner)
    work = f"{REQUESTS:,} concurrent taped requests"
    yield Row(f"wrong entries in {work}", "all entries", wrong, REQUESTS * ENTRIES, 0, "entries")
    yield Row(f"memory after {work}", "before them", after, before, 1.01, "blocks")


def fan_out_rows(runner: asyncio.Runner) -> Iterator[Row]:
    os.environ.update(
        LANGSMITH_TRACING="false",
        LANGSMITH_TRACING_V2="false",
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        PYDANTIC_AI_NO_VERSION_CHECK="1",
        DO_NOT_TRACK="1",
    )
    from langchain_core.runnables import RunnableParallel  # only now that it cannot call home

    keys = [f"branch{i}" for i in range(10)]

    def awaited(call: Callable[[int], Awaitable[object]]) -> None:
        async def repeat() -> None:
            for i in range(CALLS):
                assert await call(i) == dict.fromkeys(keys, i)

        runner.run(repeat())

    def called(call: Callable[[int], object]) -> None:
        for i in range(CALLS):
            assert call(i) == dict.fromkeys(keys, i)

    def row(work: str, ours: Callable[[], None], theirs: Callable[[], None]) -> Row:
        work, peer = f"ten-way Parallel of {work}", "LangChain RunnableParallel"
        return compare(work, peer, ours, theirs, target=0.2, operations=CALLS, repeats=100)

    for kind, function in [("async", aecho), ("plain", echo)]:
        branches = dict.fromkeys(keys, function)
        ours, theirs = nn.Parallel(branches), RunnableParallel(branches)
        sides = partial(awaited, ours.acall), partial(awaited, theirs.ainvoke)
        yield row(f"{kind} functions, awaited", *sides)
    yield row("plain functions, called", partial(called, ours), partial(called, theirs.invoke))


def rows() -> Iterator[Row]:
    with asyncio.Runner() as runner:
        yield from load_rows(runner)  # first, or LangChain's objects would pad the level before
        yield from fan_out_rows(runner)
