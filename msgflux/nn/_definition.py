"""What is checked and settled when a `Module` subclass is defined."""

import inspect

from msgflux.basics.internal import is_async, is_built_in
from msgflux.errors import UsageError
from msgflux.nn._base import ModuleBase

FLAGS = ("blocking", "external", "idempotent")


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


def choose_methods(cls: type) -> tuple[bool, bool]:
    """Whether a plain call runs `forward`, and whether `acall` runs `aforward`.

    Each falls back to the other method, and an override must not be skipped. So a later `forward`
    replaces an inherited `aforward`, and a later `aforward` replaces a built-in `forward`. A user's
    own `forward` always runs, since its author may have meant the two as twins.
    """
    forward, aforward = (_defined_at(cls, name) for name in ("forward", "aforward"))
    if aforward > forward or getattr(cls, "aforward", None) is None:
        return True, False
    owner = cls.__mro__[forward]
    is_default = ModuleBase in owner.__bases__  # which waits for `aforward` by itself
    return is_default or aforward == forward or not is_built_in(owner), True


def _defined_at(cls: type, name: str) -> int:
    """How far along the class's bases the attribute is found."""
    bases = cls.__mro__
    return next((index for index, base in enumerate(bases) if name in vars(base)), len(bases))
