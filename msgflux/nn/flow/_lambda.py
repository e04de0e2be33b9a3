"""Plain functions as steps."""

import inspect
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

from msgflux.basics.internal import is_async, name_of, positional_names
from msgflux.bridge.internal import Mode
from msgflux.errors import ArgumentError, UsageError
from msgflux.nn._invoke import Args, Kwargs
from msgflux.nn._module import Module, is_async_only
from msgflux.nn.flow._base import Flow

_WAYS_TO_CALL = ("__call__", "acall", "forward", "aforward")


class Lambda(Flow):
    """A function, plain or async, as a module that bears its name.

    Args:
        f: Any callable. If it returns an awaitable, that is awaited.
        external: Whether it reaches outside, so that a replay answers it from the tape.
        idempotent: Whether it is safe to call twice, so that a `Retry` or a resume may.
        blocking: Whether `acall` runs a plain function in a worker thread.
    """

    _traceable = True

    def __init__(
        self,
        f: Callable[..., Any],
        *,
        external: bool = False,
        idempotent: bool = False,
        blocking: bool = True,
    ) -> None:
        if not callable(f):
            fix = " To pass several, write *steps." if isinstance(f, list | tuple) else ""
            raise UsageError(f"A step is a module or a function, not {type(f).__name__}.{fix}")
        if isinstance(f, type) and issubclass(f, Module):
            raise UsageError(f"A step is an instance, not a class. Write {f.__name__}(...).")
        if inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f):
            raise UsageError(
                f"{name_of(f)} is a generator, so its work would run after the call had ended. "
                "Return the whole result, and stream its parts with mf.aemit or mf.emit."
            )
        self.function = f
        self.name = name_of(f)
        self.external = external
        self.idempotent = idempotent
        self.blocking = blocking
        self._is_async = is_async(f)
        # So that `partial(module)` and `module.acall` keep their weights in the tree.
        self.module = _module_behind(f)

    @property
    def _target(self) -> object:
        return self.function

    @cached_property
    def _parameter_names(self) -> tuple[str, ...]:
        return positional_names(self.function)

    async def _flow(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        call = partial(self.function, *args, **kwargs)
        return await mode.call(call, f"{self.name}, being async,", blocking=self._runs_in_thread())

    def _runs_in_thread(self) -> bool:
        return self.blocking and not self._is_async

    def extra_repr(self) -> str:
        return self.name


def is_async_step(module: Module | None) -> bool:
    """Whether even a plain call of it waits for an event loop."""
    if isinstance(module, Lambda):
        return module._is_async
    return module is not None and is_async_only(module)


def _module_behind(function: object) -> Module | None:
    while isinstance(function, partial):
        function = function.func
    if inspect.ismethod(function) and function.__name__ in _WAYS_TO_CALL:
        function = function.__self__
    return function if isinstance(function, Module) else None


def as_module(step: Callable[..., Any]) -> Module:
    return step if isinstance(step, Module) else Lambda(step)


def as_step(owner: Module, step: Callable[..., Any]) -> Module:
    """`as_module`, for a module that takes one step and then options."""
    if not callable(step):
        raise UsageError(
            f"A step is a module or a function, not {type(step).__name__}. The step comes first: "
            f"{type(owner).__name__}(step, ...)."
        )
    return as_module(step)


def as_branches(owner: str, branches: Iterable[Any]) -> list[Module]:
    modules = [as_module(branch) for branch in branches]
    if not modules:
        raise ArgumentError(f"{owner} needs at least one branch, but branches is empty.")
    return modules
