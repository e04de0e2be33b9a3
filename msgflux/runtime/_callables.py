"""What can be told of a callable without calling it."""

import functools
import inspect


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
