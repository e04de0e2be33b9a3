"""The hooks of one module."""

from __future__ import annotations

import inspect
import io
import pickle
import sys
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, Literal, NamedTuple

from msgflux.basics.internal import name_of
from msgflux.errors import UsageError

_SIGNATURES = {
    "pre": ("module", "args", "kwargs"),
    "post": ("module", "args", "kwargs", "output"),
    "error": ("module", "args", "kwargs", "error"),
}


class Hook:
    """One registration. The same function may have several."""

    __slots__ = ("function",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def describe(self, module_name: str) -> str:
        return f"The hook {name_of(self.function)} on {module_name}"

    @property
    def qualified_name(self) -> str:
        """By which a tape knows it."""
        function = self.function
        while isinstance(function, partial):
            function = function.func
        return str(getattr(function, "__qualname__", type(function).__qualname__))

    def __deepcopy__(self, memo: dict[int, Any]) -> Hook:
        try:
            return Hook(deepcopy(self.function, memo))
        except TypeError as error:
            raise UsageError(
                f"The hook {name_of(self.function)} cannot be copied: {error}. Register a plain "
                "function that calls it, which copies share, or remove it first."
            ) from error

    def __reduce__(self) -> tuple[object, ...]:
        # cloudpickle, which calls from a frame of its own, can store far more than pickle can.
        if "cloudpickle" not in sys._getframe(1).f_globals.get("__name__", ""):
            try:
                _Trial(io.BytesIO()).dump(self.function)
            except Exception as error:
                raise UsageError(
                    f"The hook {name_of(self.function)} cannot be pickled: {error}. Define it at "
                    "the top level of a file, or remove it first."
                ) from error
        return Hook, (self.function,)


class _Trial(pickle.Pickler):
    """Pickles a hook without the modules that it refers to, which would pickle it again."""

    def persistent_id(self, value: object) -> int | None:
        return id(value) if hasattr(type(value), "_forward_hooks") else None


HookKind = Literal["pre", "post", "error"]


class HookSet(NamedTuple):
    """Replaced, never changed, so a call keeps the hooks that it began with."""

    pre: tuple[Hook, ...] = ()
    post: tuple[Hook, ...] = ()
    error: tuple[Hook, ...] = ()


NO_HOOKS = HookSet()


def check_signature(function: Callable[..., Any], kind: HookKind) -> None:
    names = _SIGNATURES[kind]
    try:
        inspect.signature(function, follow_wrapped=False).bind(*names)
    except ValueError:
        pass  # a built-in that does not tell its signature
    except TypeError as error:
        raise UsageError(
            f"The hook {name_of(function)} must be callable as ({', '.join(names)}): {error}."
        ) from None
