"""Modules that only hold others. Plain lists and dicts work too; these add `train` and the rest."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self, overload

from msgflux.errors import ArgumentError, UsageError
from msgflux.nn._members import note_change
from msgflux.nn._module import Module


def _checked(module: object) -> Module:
    if not isinstance(module, Module):
        raise UsageError(
            f"Expected a Module instance, but got {module!r}. Wrap a function in nn.Lambda."
        )
    return module


class ModuleList(Module, MutableSequence[Module]):
    """A list of modules, named `"0"`, `"1"` and so on."""

    _traceable = True
    _unnamed = "_items"

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self._items = [self._admit(module) for module in modules or ()]

    _admit = staticmethod(_checked)

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Module | Self:
        if not isinstance(index, slice):
            return self._items[index]
        part = object.__new__(type(self))
        vars(part).update(vars(self), _items=self._items[index], _forward_hooks=None)
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        admitted: Any = map(self._admit, value) if isinstance(index, slice) else self._admit(value)
        self._items[index] = admitted
        note_change(self, "_items")

    def __delitem__(self, index: int | slice) -> None:
        del self._items[index]
        note_change(self, "_items")

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._items)

    def insert(self, index: int, value: Module) -> None:
        """Put a module before that index."""
        self._items.insert(index, self._admit(value))
        note_change(self, "_items")


class ModuleDict(Module, MutableMapping[str, Module]):
    """A dict of modules, named by their keys."""

    _traceable = True
    _unnamed = "_items"

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        self._items: dict[str, Module] = {}
        self.update(modules or {})

    def __getitem__(self, key: str) -> Module:
        return self._items[key]

    def __setitem__(self, key: str, module: Module) -> None:
        if not isinstance(key, str) or not key or "." in key:
            raise ArgumentError(f"A key is part of a path, so it is text without dots: {key!r}.")
        self._items[key] = _checked(module)
        note_change(self, "_items")

    def __delitem__(self, key: str) -> None:
        del self._items[key]
        note_change(self, "_items")

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    # A module is itself, whatever it holds.
    __eq__ = object.__eq__
    __hash__ = object.__hash__
