"""A name for each position in a call of a module. Specs show them, and redaction goes by them."""

import functools

from msgflux.basics.internal import is_built_in, positional_names
from msgflux.nn._members import members_of
from msgflux.nn._module import Module
from msgflux.nn.flow._lambda import Lambda
from msgflux.values.internal import MOST_SPECS

_UNNAMED = tuple(f"args[{index}]" for index in range(MOST_SPECS))


def argument_names(module: Module | None) -> tuple[str, ...]:
    while module is not None:
        if (names := _names_in_class(type(module))) is not None:  # type: ignore[arg-type]
            return names
        if isinstance(module, Lambda):
            return _padded(module._parameter_names)
        children = members_of(module).found().children
        module = children[0].value if children else None
    return _UNNAMED


@functools.lru_cache(maxsize=1024)
def _names_in_class(cls: type[Module]) -> tuple[str, ...] | None:
    """`None` if it only hands its arguments on, as flow modules do."""
    method = getattr(cls, "aforward" if cls._runs_aforward else "forward")
    names = positional_names(method)[1:]
    return None if not names and is_built_in(method) else _padded(names)


@functools.lru_cache(maxsize=1024)
def _padded(names: tuple[str, ...]) -> tuple[str, ...]:
    return (*names, *_UNNAMED)[:MOST_SPECS]
