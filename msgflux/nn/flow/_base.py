"""What the flow modules share: one body that serves both `m(...)` and `acall`."""

from collections.abc import Awaitable
from typing import Any

from msgflux.bridge.internal import ASYNC, SYNC, Mode, drive
from msgflux.nn._invoke import invoke, run_noted
from msgflux.nn._module import Module
from msgflux.runtime.internal import StandIn, call_cell, current_scope, process


class Flow(Module):
    """A module whose `_flow` waits only through its mode, so a plain call stays on its thread."""

    async def _flow(self, mode: Mode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return drive(self._flow(SYNC, args, kwargs))

    async def aforward(self, /, *args: Any, **kwargs: Any) -> Any:
        return await self._flow(ASYNC, args, kwargs)


def call_step(
    step: Module,
    mode: Mode,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    stamp: dict[str, Any] | None = None,
) -> Awaitable[Any]:
    """Call a child. `stamp`, a new dict, tells observers which branch, item or attempt this is."""
    if stamp is not None and (current_scope.get().observers or process.observers):
        above = call_cell.get()
        if mode is ASYNC and isinstance(above, StandIn) and not step._forward_hooks:
            return run_noted(above, step, args, kwargs, stamp)
        return invoke(step, args, kwargs, mode, stamp)
    return _call_now(step, args, kwargs) if mode is SYNC else step.acall(*args, **kwargs)


async def _call_now(step: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return step(*args, **kwargs)


class Wrapper(Module):
    """Changes how one step runs. It shares the step's path, and adds nothing to state keys."""

    _wraps = True
    _unnamed = "step"
    step: Module

    def _describe_step(self) -> str:
        """The name of the step inside all wrappers, for errors."""
        step = self.step
        return step._describe_step() if isinstance(step, Wrapper) else step.name


class Shared(Wrapper):
    """A wrapper with state that all its callers share. A copy starts with a state of its own."""

    def _new_state(self) -> Any:
        raise NotImplementedError

    def __getstate__(self) -> Any:
        return {name: value for name, value in super().__getstate__().items() if name != "_state"}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._state = self._new_state()
