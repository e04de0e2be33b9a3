"""Tells quickly that a frozen model, such as a `Message`, still holds what it held.

Each call of a model gets the whole history again, and a frozen model's dicts and lists can change.
"""

import gc
import itertools
import operator
from typing import Any

from msgflux.basics.internal import Json
from msgflux.values._objects import is_model

_FIXED = (str, int, float, bool, type(None))
_CONTAINERS = (dict, list, tuple, set, frozenset)


class FrozenModel:
    """A model's snapshot, with every object that was in the model when that was taken.

    Attributes:
        cost: The bytes and the items that the snapshot takes of a value's limits.
    """

    __slots__ = ("_containers", "_lengths", "_members", "_models", "cost", "snapshot")

    def __init__(self, model: object, inside: list[Any], snapshot: Json, cost: tuple[int, int]):
        self.snapshot, self.cost = snapshot, cost
        self._containers = [one for one in inside if type(one) in _CONTAINERS]
        self._models = [one for one in inside if type(one) not in _CONTAINERS]
        self._lengths, self._members = self._read(model)

    def is_still(self, model: object) -> bool:
        lengths, members = self._read(model)
        is_as_long = lengths == self._lengths and len(members) == len(self._members)
        return is_as_long and all(map(operator.is_, members, self._members))

    def _read(self, model: object) -> tuple[list[int], list[object]]:
        # The collector lists a dict's values, but not always its keys.
        members = gc.get_referents(model, *self._models, *self._containers)
        members += itertools.chain.from_iterable(self._containers)
        return [*map(len, self._containers)], members


def inside_of(model: Any) -> list[Any] | None:
    """The containers and models in a frozen model. `None` if it could change in any other way."""
    if not is_model(type(model)) or not model.model_config.get("frozen"):
        return None
    found, todo = {}, gc.get_referents(model)
    while todo:
        if type(one := todo.pop()) in _FIXED or isinstance(one, type) or id(one) in found:
            continue
        if type(one) not in _CONTAINERS and not is_model(type(one)):
            return None
        found[id(one)] = one
        todo += gc.get_referents(one)
    return [*found.values()]
