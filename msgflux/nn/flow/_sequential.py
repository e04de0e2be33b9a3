"""One step after another."""

from collections.abc import Callable
from typing import Any

from msgflux.errors import UsageError
from msgflux.nn._containers import ModuleList
from msgflux.nn._invoke import Args, Kwargs
from msgflux.nn.flow._lambda import as_module


class Sequential(ModuleList):
    """Feeds each step's output to the next. The first step gets all the call's arguments.

    Args:
        *steps: Modules or functions. With none, the one argument is returned as it is.
    """

    def __init__(self, *steps: Callable[..., Any]) -> None:
        super().__init__(steps)  # type: ignore[arg-type]

    _admit = staticmethod(as_module)  # type: ignore[assignment]

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The last step's output."""
        # Not through `Flow`: between small layers, its coroutines would cost more than they do.
        if not (steps := self._items):
            return _only(args, kwargs)
        output = steps[0](*args, **kwargs)
        for step in steps[1:]:
            output = step(output)
        return output

    async def aforward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The last step's output."""
        if not (steps := self._items):
            return _only(args, kwargs)
        output = await steps[0].acall(*args, **kwargs)
        for step in steps[1:]:
            output = await step.acall(output)
        return output


def _only(args: Args, kwargs: Kwargs) -> Any:
    if len(args) != 1 or kwargs:
        raise UsageError("A Sequential with no steps takes one argument, and returns it.")
    return args[0]


def chain(first: Callable[..., Any], second: Callable[..., Any]) -> Sequential:
    """`first >> second`. A Sequential on the left gives its steps to the new one."""
    if type(first) is not Sequential:
        return Sequential(first, second)
    if first._forward_hooks or first._buffer_names or first.external:
        raise UsageError(
            "`>>` takes only the steps of the Sequential on its left, and would lose its hooks, "
            "buffers or flags. Write nn.Sequential(left, right)."
        )
    return Sequential(*first, second)
