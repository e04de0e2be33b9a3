"""Whether an observed call costs more in a large tree of modules than in a small one.

One side calls a `Sequential` of 800 children on a tape, and the other calls 16 that have 50 each.
Figures are CPU time per child, so a ratio of 1 means that size does not matter. Each run gets new
pipelines, so whatever the first observed call works out is included. Each figure is the best of 5
interleaved runs. In the last row, both figures include one call of the other pipeline.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row, compare

LARGE, SMALL, REPEATS = 800, 50, 5


class Plain(nn.Module):
    async def aforward(self, x: int) -> int:
        return x


GLOBAL = Plain()


class AssignsList(nn.Module):
    async def aforward(self, x: int) -> int:
        self.last = [x]
        return x


class CallsGlobal(nn.Module):
    def __init__(self) -> None:
        self.options = {"retries": 1}  # a container, which could come to hold a module

    async def aforward(self, x: int) -> int:
        return await GLOBAL.acall(x)


class BuildsModule(nn.Module):
    async def aforward(self, x: int) -> int:
        return await Plain().acall(x)


class AssignsChild(nn.Module):
    async def aforward(self, x: int) -> int:
        self.child = Plain()
        return await self.child.acall(x)


class Yields(nn.Module):
    async def aforward(self, x: int) -> int:
        await asyncio.sleep(0)
        return x


async def call_each(pipelines: list[nn.Module]) -> None:
    for pipeline in pipelines:
        with mf.Tape() as tape:
            assert await pipeline.acall(1) == 1
        assert len(tape.entries) > LARGE // len(pipelines)


async def call_each_beside_assignments(pipelines: list[nn.Module]) -> None:
    """Another observed pipeline gets a new child at every turn of the loop."""
    other, calling = nn.Sequential(AssignsChild()), asyncio.create_task(call_each(pipelines))
    with mf.Tape():
        while not calling.done():
            await other.acall(1)
            await asyncio.sleep(0)
    await calling


def side(
    runner: asyncio.Runner,
    call: Callable[[list[nn.Module]], Awaitable[None]],
    child: type[nn.Module],
    size: int,
) -> Callable[[], None]:
    """Build the pipelines of every run now, outside the timing."""
    runs = [
        [nn.Sequential(*(child() for _ in range(size))) for _ in range(LARGE // size)]
        for _ in range(1 + REPEATS)
    ]
    unused = iter(runs)
    return lambda: runner.run(call(next(unused)))


def rows() -> Iterator[Row]:
    cases = [
        ("that only returns", Plain, call_each),
        ("that assigns itself a list", AssignsList, call_each),
        ("that calls a global module", CallsGlobal, call_each),
        ("that builds and calls a new module", BuildsModule, call_each),
        ("that assigns itself a new child and calls it", AssignsChild, call_each),
        ("while another pipeline is assigned to", Yields, call_each_beside_assignments),
    ]
    each = partial(compare, operations=LARGE, repeats=REPEATS, clock=time.process_time)
    with asyncio.Runner() as runner:
        for case, child, call in cases:
            sides = (side(runner, call, child, size) for size in (LARGE, SMALL))
            yield each(f"one of {LARGE} children, {case}", f"one of {SMALL}", *sides)
