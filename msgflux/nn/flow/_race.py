"""Several ways to one result, at once."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import anyio

from msgflux.basics.internal import number
from msgflux.bridge.internal import ASYNC, this_loop
from msgflux.nn._module import Module
from msgflux.nn.flow._base import call_step
from msgflux.nn.flow._lambda import as_branches
from msgflux.nn.flow._tasks import Failures, Tasks
from msgflux.runtime.internal import Position, attempting, decide, recorded_decisions


class Race(Module):
    """Gives the first success among its branches, and cancels the rest.

    A branch that delivers a delta has won, whatever comes of it. If all fail, the first failure
    is raised, with the others as notes.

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
        branches = dict(enumerate(self.branches))
        recorded = recorded_decisions() or {}
        decided = recorded.get("winner", recorded.get("failed"))
        if isinstance(decided, int) and decided in branches:
            branches = {decided: branches[decided]}
        contest, failures, results = _Contest(branches), Failures("branch"), []

        async def run(index: int, ended: anyio.Event) -> None:
            position = Position("branch", index)
            try:
                with contest.scopes[index], attempting(partial(contest.claim, index)):
                    result = await call_step(branches[index], ASYNC, args, kwargs, position)
                    if contest.claim(index):
                        results.append(result)
                        tasks.cancel()
            except Exception as error:
                if contest.winner == index:
                    raise
                failures.add(index, error)
            finally:
                ended.set()

        try:
            async with Tasks("branch") as tasks:
                for index in branches:
                    if contest.winner is not None:
                        break
                    tasks.start(index, partial(run, index, ended := anyio.Event()))
                    if self.stagger:
                        with anyio.move_on_after(self.stagger):
                            await ended.wait()
            if contest.winner is None:
                failures.raise_one()
        finally:
            failures.clear()
        decide(winner=contest.winner)
        return results[0]

    def extra_repr(self) -> str:
        return f"stagger={self.stagger}"


class _Contest:
    """Which branch has won, and the means to cancel the others."""

    def __init__(self, branches: Iterable[int]) -> None:
        self.scopes = {index: anyio.CancelScope() for index in branches}
        self._claims: list[int] = []
        self._loop = this_loop()

    @property
    def winner(self) -> int | None:
        return self._claims[0] if self._claims else None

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
