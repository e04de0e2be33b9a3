"""What the flow modules share: one body that serves both `m(...)` and `acall`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from msgflux.bridge.internal import ASYNC, SYNC, Mode, drive
from msgflux.nn._base import is_wrapper
from msgflux.nn._invoke import Args, Kwargs
from msgflux.nn._module import Module
from msgflux.runtime.internal import TRACKED, Position, TrackedCall, current_call, positioned

_NO_POSITION = nullcontext()


class Flow(Module):
    """A module whose `_flow` waits only through its mode, so a plain call stays on its thread."""

    async def _flow(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        raise NotImplementedError

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return drive(self._flow(SYNC, args, kwargs))

    async def aforward(self, /, *args: Any, **kwargs: Any) -> Any:
        return await self._flow(ASYNC, args, kwargs)


async def call_step(
    step: Module, mode: Mode, args: Args, kwargs: Kwargs, position: Position | None = None
) -> Any:
    """Call a child as its user would, so that its overrides and mocks run."""
    with _NO_POSITION if position is None else positioned(position):
        return step(*args, **kwargs) if mode is SYNC else await step.acall(*args, **kwargs)


def call_of(module: Module) -> TrackedCall | None:
    """The module's running call, unless that is not tracked, or `forward` was called directly."""
    call = current_call()
    return call if call is not None and call.module is module else None


@contextmanager
def tracking(module: Module) -> Iterator[None]:
    """Tracks the calls in the block as parts of the module's, whether or not anyone watches."""
    with TRACKED:
        if call_of(module) is not None:
            yield
            return
        call = TrackedCall(module, module.name, (), {}, {}, is_wrapper(module))
        call.begin(())
        try:
            yield
        finally:
            call.end()


class Wrapper(Module):
    """Changes how one step runs. It shares the step's path, and adds nothing to state keys."""

    _wraps = True
    _unnamed = "step"
    step: Module


class Shared(Wrapper):
    """A wrapper with state that all its callers share. A copy starts with a state of its own."""

    _uncopied = ("_state",)

    def _new_state(self) -> object:
        raise NotImplementedError

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._state = self._new_state()
