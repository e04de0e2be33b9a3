"""Wherever a run breaks, its resumes repeat no effect, and most of them end it."""

import asyncio
import random
from collections import Counter

import anyio
import pytest

import msgflux as mf
from tests.support.effects import reloaded
from tests.support.ledger import Trees, World

BREAKS = ["refuse", "refuse", "refuse", "bug", "bug", "lose", "cancel"]
BROKEN = object()


async def attempt(world, run):
    with anyio.CancelScope() as world.scope, mf.ExecutionContext(hooks=[world]):
        try:
            return await run()
        # On Python 3.11, a scope lets its cancellation through once a TaskGroup in it has failed.
        except* (ConnectionRefusedError, TimeoutError, KeyError, asyncio.CancelledError):
            pass
    return BROKEN


async def play(seed, folder):
    """Break a run and resume it, and say how that ended."""
    choose, whole, world = random.Random(seed), World(), World()
    expected = await Trees(seed, whole).tree().acall("x")
    assert len(set(whole.ledger)) == len(whole.ledger)

    def pipeline(breaks):  # anew each time, as in another process
        world.begin(choose.choice(BREAKS) if breaks else None, choose.randint(1, whole.points))
        return Trees(seed, world).tree()

    with mf.Tape(values=True) as tape:
        result = await attempt(world, lambda: pipeline(True).acall("x"))
    ending = "resumed" if result is BROKEN else "unbroken"
    try:
        for breaks in [*[True] * choose.randint(0, 2), False]:
            tape = reloaded(tape, folder)
            result = await attempt(world, lambda: tape.aresume(pipeline(breaks)))  # noqa: B023
    except mf.ReplayMismatch as stop:
        reason = str(stop)
        assert "in doubt" in reason or "other inputs" in reason, reason
        assert reason.partition(" ")[0] in world.unsure, reason
        ending = "stopped"
    else:
        assert (result, Counter(world.ledger)) == (expected, Counter(whole.ledger))
    assert Counter(world.ledger) <= Counter(whole.ledger)
    return ending


@pytest.mark.parametrize("seeds", [range(150), range(150, 300)], ids=str)
def test_no_effect_happens_twice_and_most_runs_end(seeds, tmp_path):
    endings = Counter()
    for seed in seeds:
        try:
            endings[asyncio.run(play(seed, tmp_path))] += 1
        except Exception as error:
            error.add_note(f"The seed was {seed}.")
            raise
    assert endings["resumed"] > endings["stopped"] > 0, endings
