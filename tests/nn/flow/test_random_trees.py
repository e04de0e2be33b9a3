"""Random trees of flow modules, under failures and cancellations."""

import asyncio
import threading

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import DeadlineError
from msgflux.http import HTTP
from tests.support import Witness, until
from tests.support.flows import Fault, Forest, outcome_of
from tests.support.observers import WATCHERS, watched_by


async def run(tree):
    try:
        return await tree.module.acall(0)
    except (Fault, DeadlineError) as error:
        return outcome_of(error)


@pytest.mark.anyio
@pytest.mark.parametrize("seeds", [range(start, start + 20) for start in (0, 20, 40)], ids=str)
async def test_results_match_the_model_and_nothing_is_left_over(seeds, server, thread_limit):
    thread_limit(2)
    api, witness = HTTP(server.url, max_connections=1), Witness()
    await api.acall("GET", "/")
    tasks_before = len(anyio.get_running_tasks())
    with mf.register_global_hooks(witness):
        for seed in seeds:
            forest = Forest(seed, api=api)
            tree = forest.tree()
            for _ in range(3):
                with anyio.move_on_after(forest.random.uniform(0, 0.004)):
                    assert await run(tree) in tree.model(0), seed
            # Each Limit has one permit, and the pool one connection: a lost one would hang this.
            with anyio.fail_after(20):
                assert await run(tree) in tree.model(0), seed
        await until(witness.balanced)
    assert {call.status for call in witness.ended} == {"ok", "error", "cancelled"}
    await until(lambda: len(anyio.get_running_tasks()) <= tasks_before)
    both_slots = threading.Barrier(2, timeout=20)
    await nn.Parallel(both_slots.wait, both_slots.wait).acall()
    await api.aclose()
    await until(lambda: not server.connections)


@pytest.mark.anyio
@pytest.mark.parametrize("who", WATCHERS)
async def test_results_are_the_same_whoever_watches(who, tmp_path):
    certain = 0
    with watched_by(who, tmp_path):
        for seed in range(100, 160):
            tree = Forest(seed).tree()
            assert await run(tree) in tree.model(0), seed
            certain += len(tree.model(0)) == 1
    assert certain >= 30  # the others have a race, or several failures, that timing decides


async def cancelled_after(turns, tree):
    task = asyncio.create_task(run_then_hang(tree))
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=20)
    return task.cancelled()


async def run_then_hang(tree):
    """A cancellation that the tree swallows leaves this to hang."""
    assert await run(tree) in tree.model(0)
    await anyio.sleep_forever()


@pytest.mark.parametrize("who", WATCHERS)
def test_a_native_cancellation_or_deadline_is_never_lost(who, tmp_path):
    async def main():
        for seed in range(200, 230):
            forest = Forest(seed)
            tree = forest.tree()
            for turns in forest.random.sample(range(1, 25), 6):
                assert await cancelled_after(turns, tree), (seed, turns)
            with anyio.fail_after(20), pytest.raises(TimeoutError):
                async with asyncio.timeout(forest.random.uniform(0, 0.004)):
                    await run_then_hang(tree)
            assert asyncio.current_task().cancelling() == 0, seed
            assert await run(tree) in tree.model(0), seed

    with watched_by(who, tmp_path):
        asyncio.run(main())
