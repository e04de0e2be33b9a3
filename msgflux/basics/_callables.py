"""What can be told of a callable without calling it."""

import functools
import inspect
from collections.abc import Callable
from types import FrameType


def is_async(function: object) -> bool:
    """Whether calling it only makes a coroutine, also through `partial` and `__call__`."""
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def name_of(function: object) -> str:
    """A name for messages and paths."""
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None)
    return name.strip("<>") if isinstance(name, str) else type(function).__name__


def positional_names(function: Callable[..., object]) -> tuple[str, ...]:
    """The names of the parameters that take arguments by position, as far as they can be known."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD)


def is_built_in(definition: object) -> bool:
    """Whether msgflux defines this class or function."""
    return str(getattr(definition, "__module__", "")).startswith("msgflux.")


def is_internal(frame: FrameType) -> bool:
    """Whether the frame runs msgflux's own code."""
    return str(frame.f_globals.get("__name__")).startswith("msgflux.")
