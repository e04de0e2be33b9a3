"""One step after another."""

from collections.abc import Callable
from typing import Any

from msgflux.bridge.internal import Mode
from msgflux.errors import UsageError
from msgflux.nn._base import has_hooks
from msgflux.nn._containers import ModuleList
from msgflux.nn._invoke import Args, Kwargs
from msgflux.nn.flow._base import Flow, call_step
from msgflux.nn.flow._lambda import as_module


class Sequential(Flow, ModuleList):
    """Feeds each step's output to the next. The first step gets all the call's arguments.

    Args:
        *steps: Modules or functions. With none, the one argument is returned as it is.
    """

    def __init__(self, *steps: Callable[..., Any]) -> None:
        super().__init__(steps)  # type: ignore[arg-type]

    _admit = staticmethod(as_module)  # type: ignore[assignment]

    async def _flow(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        if not self._items and (len(args) != 1 or kwargs):
            raise UsageError("A Sequential with no steps takes one argument, and returns it.")
        for step in self._items.copy():
            args, kwargs = (await call_step(step, mode, args, kwargs),), {}
        return args[0]


def chain(first: Callable[..., Any], second: Callable[..., Any]) -> Sequential:
    """`first >> second`. A Sequential on the left gives its steps to the new one."""
    if type(first) is not Sequential:
        return Sequential(first, second)
    if has_hooks(first) or first._buffer_names or first.external:
        raise UsageError(
            "`>>` takes only the steps of the Sequential on its left, and would lose its hooks, "
            "buffers or flags. Write nn.Sequential(left, right)."
        )
    return Sequential(*first, second)
