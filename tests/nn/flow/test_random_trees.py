"""Random trees of flow modules, under failures and cancellations."""

import threading

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import DeadlineError
from msgflux.http import HTTP
from tests.support import Witness, until
from tests.support.flows import Fault, Forest, outcome_of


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
