"""Writes what a backward pass found on the entries."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgflux.autodiff import Tensor
from msgflux.records import Entry


class GradientLog:
    """Recorded nodes point here, so this points at no node: it knows values only by key."""

    def __init__(self, entries: Mapping[int, Entry]) -> None:
        self.watched: set[int] = set()
        self._entries = entries
        self._outputs: dict[int, Collection[int]] = {}

    def watch(self, entry: Entry, output: Any) -> None:
        tensors = (output,) if type(output) is Tensor else _tensors(output)
        keys = {key for one in tensors if (key := one.grad_key) is not None}
        if keys:
            self._outputs[entry.id] = keys
            self.watched |= keys

    def report(self, squares: Mapping[int, float], elapsed: Mapping[int | None, int]) -> None:
        spent = dict(elapsed)
        for entry in reversed(list(self._entries.values())):  # children before their parents
            total = None
            for key in self._outputs.get(entry.id, ()):
                if key in squares:
                    total = squares[key] + (total or 0)
            if total is not None:
                entry.grad_norm = math.sqrt(total)
            if total is not None or entry.id in spent:
                entry.backward_ns = own = spent.get(entry.id, 0)
                spent[entry.parent_id] = spent.get(entry.parent_id, 0) + own


def _tensors(value: Any, depth: int = 3) -> Iterator[Tensor]:
    kind = type(value)
    if issubclass(kind, Tensor):
        yield value
        return
    members: Any = ()
    if issubclass(kind, dict):
        members = dict.values(value)
    elif issubclass(kind, list | tuple):
        members = value
    elif dataclasses.is_dataclass(kind):
        members = (getattr(value, field.name, None) for field in dataclasses.fields(kind))
    if depth:
        for member in list(itertools.islice(members, 256)):
            yield from _tensors(member, depth - 1)
