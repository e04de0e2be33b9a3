"""Notices a change inside the data that modules hold, such as `self.table[key] = 1`."""

from collections import deque
from collections.abc import Iterable, Sized
from functools import partial
from operator import is_
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from msgflux.autodiff import Tensor
from msgflux.nn import Module

_MOST_ITEMS = 10_000  # in one attribute. Comparing that many takes about as long as a remote call
_COLLECTIONS = (dict, list, set, tuple, deque)
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__")
# For each of these classes, the attributes that hold its data.
_PARTS: dict[type, tuple[str, ...]] = {
    BaseModel: ("__dict__", "__pydantic_extra__", "__pydantic_private__"),
    SimpleNamespace: ("__dict__",),
    MethodType: ("__self__",),
    partial: ("func", "args", "keywords"),
}


class Contents:
    """What was inside the attributes that travel with some modules."""

    def __init__(self, modules: Iterable[Module]) -> None:
        self._parts: list[tuple[object, str]] = []
        self._collections: list[Any] = []
        self._large: list[Sized] = []  # only their sizes are compared
        seen: dict[int, object] = {}  # which keeps them alive, so that no id comes twice
        for module in modules:
            state = module.__getstate__()
            for value in list(state.values()) if isinstance(state, dict) else [state]:
                self._look_in(value, seen)
        self._items, self._sizes = self._items_now(), list(map(len, self._large))

    def are_unchanged(self) -> bool:
        sizes = list(map(len, self._large))
        return sizes == self._sizes and are_identical(self._items, self._items_now())

    def _look_in(self, attribute: object, seen: dict[int, object]) -> None:
        """The outer parts first."""
        waiting: deque[Any] = deque([attribute])
        room = _MOST_ITEMS
        while waiting and room:
            if id(value := waiting.popleft()) in seen:
                continue
            seen[id(value)] = value
            if not issubclass(type(value), _COLLECTIONS):
                names = _parts_of(type(value))
                self._parts += [(value, name) for name in names]
                waiting += [getattr(value, name, None) for name in names]
            elif len(value) > room:
                self._large.append(value)
                room -= 1
            else:
                self._collections.append(value)
                waiting += _items_in(value)
                room -= max(1, len(value))

    def _items_now(self) -> list[object]:
        items = [getattr(value, name, None) for value, name in self._parts]
        for collection in self._collections:
            items.append(collection)  # or an item could move to the next one unseen
            items += _items_in(collection)
        return items


def are_identical(before: list[Any], now: list[Any]) -> bool:
    return len(before) == len(now) and all(map(is_, before, now))


def _parts_of(kind: type) -> tuple[str, ...]:
    """The attributes that hold what is pickled of it. Modules and tensors are compared apart."""
    for base in kind.__mro__:
        if base in _PARTS:
            return _PARTS[base]
    if not kind.__dictoffset__ or issubclass(kind, Module | Tensor | type | ModuleType):
        return ()
    is_plain = all(getattr(kind, name) is getattr(object, name) for name in _PICKLING)
    return ("__dict__",) if is_plain else ()


def _items_in(collection: Any) -> list[object]:
    if isinstance(collection, dict):
        return [*dict.keys(collection), *dict.values(collection)]
    return list(collection)
