"""Several ways to one result, at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

from msgflux.basics.internal import number
from msgflux.bridge.internal import ASYNC, this_loop
from msgflux.nn._module import Module
from msgflux.nn.flow._base import call_step
from msgflux.nn.flow._lambda import as_branches
from msgflux.nn.flow._tasks import Failures, Tasks
from msgflux.runtime import annotate
from msgflux.runtime.internal import attempt, recorded_timing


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
        runners = dict(enumerate(self.branches))
        timing = recorded_timing() or {}
        decided = timing.get("flow.winner", timing.get("flow.failed"))
        if decided in runners:
            runners = {decided: runners[decided]}
        scopes = {index: anyio.CancelScope() for index in runners}
        failures, loop = Failures("branch"), this_loop()
        state: dict[str, Any] = {}

        def stop_the_others() -> None:
            for index, scope in scopes.items():
                if index != state["winner"]:
                    scope.cancel()

        def claim(index: int) -> bool:  # from any thread
            if "winner" not in state and state.setdefault("winner", index) == index:
                loop.call_soon(stop_the_others)
            return bool(state["winner"] == index)

        async def run(index: int, ended: anyio.Event) -> None:
            try:
                with scopes[index], attempt(partial(claim, index)):
                    result = await call_step(
                        runners[index], ASYNC, args, kwargs, {"flow.branch": index}
                    )
                    if claim(index):
                        state["result"] = result
                        tasks.cancel()
            except Exception as error:
                if state.get("winner") == index:
                    raise
                failures.add(index, error)
            finally:
                ended.set()

        async with Tasks("branch") as tasks:
            for index in runners:
                if "winner" in state:
                    break
                tasks.start(index, run, index, ended := anyio.Event())
                if self.stagger:
                    with anyio.move_on_after(self.stagger):
                        await ended.wait()
        if "result" not in state:
            failures.raise_one()
        failures.clear()
        annotate(**{"flow.winner": state["winner"]})
        return state["result"]

    def extra_repr(self) -> str:
        return f"stagger={self.stagger}"
