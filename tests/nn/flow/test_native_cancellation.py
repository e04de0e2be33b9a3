"""`Task.cancel` and `asyncio.timeout` reach through flow modules, whenever they land."""

import asyncio

import anyio
import pytest

import msgflux.nn as nn
from tests.support.steps import Hang, fail


async def at_once(x):
    return x


async def quick(x):
    await asyncio.sleep(0)
    return x


async def gives_up(x):
    """Has a cancel scope of its own, as an HTTP client does, and it ends with its siblings."""
    with anyio.CancelScope() as scope:
        asyncio.get_running_loop().call_soon(scope.cancel)
        await anyio.sleep_forever()
    await anyio.sleep_forever()


async def fails_soon(x):
    await asyncio.sleep(0)
    raise KeyError


def recovering(step):
    return nn.Fallback(step, quick)


FLOWS = {
    "race won at once": lambda: nn.Race(at_once, Hang()),
    "race": lambda: nn.Race(quick, Hang()),
    "race with a stagger": lambda: nn.Race(Hang(), quick, stagger=1e-9),
    "race of races": lambda: nn.Race(nn.Race(quick, Hang()), nn.Race(quick, Hang()), Hang()),
    "race under a timeout": lambda: nn.Timeout(nn.Race(quick, Hang()), 60),
    "race after a failure": lambda: nn.Race(fail(KeyError), quick, Hang()),
    "a branch's own scope": lambda: recovering(nn.Parallel(gives_up, fails_soon)),
    "a timeout in a branch": lambda: recovering(nn.Parallel(nn.Timeout(Hang(), 1e-9), fails_soon)),
    "nested failures": lambda: recovering(nn.Parallel(nn.Parallel(fails_soon, Hang()), fails_soon)),
    "items": lambda: (lambda x: [x] * 3) >> nn.Map(nn.Race(quick, Hang()), 2),
}


@pytest.mark.parametrize("name", FLOWS)
def test_a_cancellation_is_not_swallowed_at_any_turn_of_the_loop(name):
    async def main():
        survived = []
        for turns in range(30):
            task = asyncio.create_task(nn.Sequential(FLOWS[name](), Hang()).acall(1))
            for _ in range(turns):
                await asyncio.sleep(0)
            assert task.cancel()
            await asyncio.wait([task], timeout=1)
            if not task.cancelled():
                survived.append(turns)
        return survived

    assert asyncio.run(main()) == []


@pytest.mark.parametrize("name", FLOWS)
def test_a_deadline_raises_timeout_error_at_any_turn_of_the_loop(name):
    async def expire_after(turns, deadline):
        for _ in range(turns):
            await asyncio.sleep(0)
        deadline.reschedule(0)

    async def main():
        for turns in range(30):
            with anyio.move_on_after(1) as hung, pytest.raises(TimeoutError):  # noqa: PT012
                async with asyncio.timeout(None) as deadline:
                    timer = asyncio.create_task(expire_after(turns, deadline))
                    await nn.Sequential(FLOWS[name](), Hang()).acall(1)
            await timer
            assert (hung.cancelled_caught, asyncio.current_task().cancelling()) == (False, 0), turns

    asyncio.run(main())
