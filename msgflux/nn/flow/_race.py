"""Several ways to one result, at once."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import anyio

from msgflux.basics.internal import number
from msgflux.bridge.internal import ASYNC, this_loop
from msgflux.effects.internal import RaceBranches, one_shot_among
from msgflux.errors import EffectError, UsageError
from msgflux.nn._base import has_hooks, step_of
from msgflux.nn._external import safety_of
from msgflux.nn._invoke import Args, Kwargs
from msgflux.nn._module import Module
from msgflux.nn.flow._base import call_step, tracking
from msgflux.nn.flow._lambda import as_branches
from msgflux.nn.flow._tasks import Failures, Tasks
from msgflux.runtime.internal import (
    Position,
    TrackedCall,
    attempting,
    decide,
    drops_when,
    recorded_decisions,
)


class Race(Module):
    """Gives the first success among its branches, and cancels the rest.

    A branch that delivers a delta has won, whatever comes of it. If all fail, the first failure
    is raised, with the others as notes.

    It raises `EffectError` if two branches would make one module's effect with equal inputs, and
    refuses an iterator among its arguments.

    Args:
        *branches: Modules or functions. Each gets the call's arguments.
        stagger: Seconds to give each branch before the next starts too. Its failure starts the
            next at once.
    """

    _unnamed = "branches"

    def __init__(self, *branches: Callable[..., Any], stagger: float = 0) -> None:
        self.branches = as_branches("Race", branches)
        self.stagger = number("stagger", stagger)

    async def aforward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The winner's result."""
        with tracking(self):
            return await self._race(args, kwargs)

    async def _race(self, args: Args, kwargs: Kwargs) -> Any:
        branches, recorded = dict(enumerate(self.branches)), recorded_decisions()
        if recorded is None:
            self._check(args, kwargs)
        decided = (recorded or {}).get("winner", (recorded or {}).get("failed"))
        contest, effects = _Contest(branches), RaceBranches()
        drops_when(contest.has_lost)
        failures, refusals, results = Failures("branch"), Failures("branch"), []

        async def run(index: int, ended: anyio.Event) -> None:
            position, claim = Position("alternative", index), partial(contest.claim, index)
            try:
                with contest.scopes[index], effects.attempt(index), attempting(claim):
                    result = await call_step(branches[index], ASYNC, args, kwargs, position)
                    if claim():
                        results.append(result)
                        tasks.cancel()
            except Exception as error:
                if contest.winner == index:
                    raise
                (refusals if isinstance(error, EffectError) else failures).add(index, error)
            finally:
                ended.set()

        try:
            async with Tasks("branch") as tasks:
                for index in sorted(branches, key=lambda index: index != decided):
                    if contest.winner is not None or refusals:
                        break
                    tasks.start(index, partial(run, index, ended := anyio.Event()))
                    if index == decided:  # a replay runs it alone, unless it makes a real call
                        await ended.wait()
                        if recorded_decisions() is not None:
                            break
                    elif self.stagger:
                        with anyio.move_on_after(self.stagger):
                            await ended.wait()
            if refusals:  # only now, so that the other branch's effect was not cut off
                refusals.raise_one()
            if contest.winner is None:
                failures.raise_one()
        finally:
            effects.winner, effects.over = contest.winner, True
            failures.clear()
            refusals.clear()
        decide(winner=contest.winner)
        return results[0]

    def _check(self, args: Args, kwargs: Kwargs) -> None:
        """Refuse what is known to go wrong before any branch starts."""
        if len(self.branches) > 1 and (kind := one_shot_among([*args, *kwargs.values()])):
            raise UsageError(
                f"The branches of a Race cannot all read the {kind} among its arguments. Pass a "
                "list or bytes instead."
            )
        effects = [_plain_effect(branch, args, kwargs) for branch in self.branches]
        for index, step in enumerate(effects):
            if step is not None and any(step is other for other in effects[:index]):
                raise EffectError(f"{step.name} was not called, since {RaceBranches.REASON}.")

    def extra_repr(self) -> str:
        return f"stagger={self.stagger}"


def _plain_effect(module: Module, args: Args, kwargs: Kwargs) -> Module | None:
    """The module inside a branch's wrappers, if these arguments reach it and make an effect."""
    if has_hooks(module) or module.idempotent:
        return None
    if module.external:
        return module if safety_of(module, args, kwargs) == "effect" else None
    step = step_of(module)
    return None if step is None else _plain_effect(step, args, kwargs)


class _Contest:
    """Which branch has won, and the means to cancel the others."""

    def __init__(self, branches: Iterable[int]) -> None:
        self.scopes = {index: anyio.CancelScope() for index in branches}
        self._claims: list[int] = []
        self._loop = this_loop()

    @property
    def winner(self) -> int | None:
        return self._claims[0] if self._claims else None

    def has_lost(self, branch: TrackedCall) -> bool:
        return branch.position is not None and self.winner not in (None, branch.position.label)

    def claim(self, index: int) -> bool:
        """Whether this branch is the winner, as the first to ask is. Any thread may ask."""
        if not self._claims:
            self._claims.append(index)
            self._loop.call_soon(self._cancel_the_others)
        return self.winner == index

    def _cancel_the_others(self) -> None:
        for index, scope in self.scopes.items():
            if index != self.winner:
                scope.cancel()
