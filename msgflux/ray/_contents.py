"""Notices a change inside the data that modules hold, such as `self.table[key] = 1`."""

from collections import deque
from collections.abc import Iterable, Sized
from operator import is_
from types import ModuleType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from msgflux.autodiff import Tensor
from msgflux.nn import Module

_MOST_ITEMS = 10_000  # in one attribute. Comparing that many takes about as long as a remote call
_COLLECTIONS = (dict, list, set, tuple, deque)
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__")


class Contents:
    """What was inside the attributes that travel with some modules."""

    def __init__(self, modules: Iterable[Module]) -> None:
        self._holders: list[object] = []
        self._large: list[Sized] = []  # only their sizes are compared
        for module in modules:
            state = module.__getstate__()
            for value in list(state.values()) if isinstance(state, dict) else [state]:
                self._find_holders(value)
        self._items, self._sizes = self._items_now(), list(map(len, self._large))

    def are_unchanged(self) -> bool:
        sizes = list(map(len, self._large))
        return sizes == self._sizes and are_identical(self._items, self._items_now())

    def _find_holders(self, value: object) -> None:
        """The outer ones first."""
        waiting, seen, room = deque([value]), set(), _MOST_ITEMS
        while waiting and room:
            holder = waiting.popleft()
            if id(holder) in seen or not (isinstance(holder, _COLLECTIONS) or _is_record(holder)):
                continue
            seen.add(id(holder))
            collection = _collection_of(holder)
            if len(collection) > room:
                self._large.append(collection)
                room -= 1
            else:
                self._holders.append(holder)
                waiting += _items_in(holder)
                room -= max(1, len(collection))

    def _items_now(self) -> list[object]:
        items: list[object] = []
        for holder in self._holders:
            items.append(holder)  # or an item could move to the next holder unseen
            items += _items_in(holder)
        return items


def are_identical(before: list[Any], now: list[Any]) -> bool:
    return len(before) == len(now) and all(map(is_, before, now))


def _is_record(value: object) -> bool:
    """Whether its attributes are what is pickled of it. Modules and tensors are compared apart."""
    kind = type(value)
    if not kind.__dictoffset__ or issubclass(kind, Module | Tensor | type | ModuleType):
        return False
    is_plain = all(getattr(kind, name) is getattr(object, name) for name in _PICKLING)
    return is_plain or issubclass(kind, BaseModel | SimpleNamespace)


def _collection_of(holder: object) -> Any:
    return holder if isinstance(holder, _COLLECTIONS) else vars(holder)


def _items_in(holder: object) -> list[object]:
    collection = _collection_of(holder)
    if isinstance(collection, dict):
        return [*dict.keys(collection), *dict.values(collection)]
    return list(collection)
