"""The checks on a `Module` subclass, made when it is defined."""

import inspect
from collections.abc import Coroutine
from typing import Any, NoReturn

from msgflux.basics.internal import is_async
from msgflux.errors import UsageError

FLAGS = ("blocking", "external")


def check_flag(owner: str, flag: str, value: object) -> None:
    if not isinstance(value, bool):
        raise UsageError(
            f"{owner}.{flag} must be True or False, not {type(value).__name__}. msgflux reads that "
            "name on every module; give anything else another one."
        )


def check_class(cls: type) -> None:
    for flag in FLAGS:
        check_flag(cls.__name__, flag, getattr(cls, flag))
    forward, aforward = getattr(cls, "forward", None), getattr(cls, "aforward", None)
    for name, method in (("forward", forward), ("aforward", aforward)):
        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            raise UsageError(
                f"{cls.__name__}.{name} is a generator, so its work would run after the call had "
                "ended. Return the whole result, and stream its parts with mf.aemit or mf.emit."
            )
    if is_async(forward):
        raise UsageError(
            f"{cls.__name__}.forward is async. Name it `async def aforward`; both m(...) and "
            "`await m.acall(...)` will run it."
        )
    # A decorator may have put a plain wrapper around an async def.
    if aforward is not None and not (is_async(aforward) or is_async(inspect.unwrap(aforward))):
        raise UsageError(
            f"{cls.__name__}.aforward is not async. Write `async def aforward`, or name it "
            "`forward`, which acall runs in a thread."
        )


def prefers_aforward(cls: type) -> bool:
    """Whether there is an `aforward` that no later `forward` has left out of date."""
    for base in cls.__mro__:
        if "aforward" in vars(base):
            return vars(base)["aforward"] is not None
        if "forward" in vars(base):
            return False
    return False


def refuse_coroutine(name: str, coroutine: Coroutine[Any, Any, Any]) -> NoReturn:
    coroutine.close()
    raise UsageError(
        f"{name}.forward returned a coroutine, whose work would run after the call had ended. "
        "Write `async def aforward`, and await it there."
    )
