"""What a fan-out costs: `nn.Parallel` against LangChain's `RunnableParallel`.

Both sides get the same ten functions, which return their argument, and give a dict. Each figure is
the best of 100 interleaved runs of 5 calls, on asyncio.

Also printed: plain functions, which both sides run in threads.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import msgflux.nn as nn
from benchmarks import Row, compare

CALLS = 5


def echo(x: int) -> int:
    return x


async def aecho(x: int) -> int:
    return x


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

    def row(work: str, ours: Callable[[], None], theirs: Callable[[], None], on_page: bool) -> Row:
        work, peer = f"a ten-way fan-out of {work}", "LangChain"
        return compare(work, peer, ours, theirs, operations=CALLS, repeats=100, on_page=on_page)

    for kind, function in [("async", aecho), ("plain", echo)]:
        branches = dict.fromkeys(keys, function)
        ours, theirs = nn.Parallel(branches), RunnableParallel(branches)
        sides = partial(awaited, ours.acall), partial(awaited, theirs.ainvoke)
        yield row(f"{kind} functions", *sides, on_page=function is aecho)
    sides = partial(called, ours), partial(called, theirs.invoke)
    yield row("plain functions, from plain code", *sides, on_page=False)


def rows() -> Iterator[Row]:
    with asyncio.Runner() as runner:
        yield from fan_out_rows(runner)
