"""Arguments and results that are arrays inside tuples, lists and dicts."""

from collections.abc import Callable, Iterable
from typing import Any

from msgflux.errors import ShapeError


def map_leaves(function: Callable[[Any], Any], nest: object) -> Any:
    """The same nest with each leaf replaced. `None` is an empty nest."""
    if nest is None:
        return None
    if isinstance(nest, dict):
        return {key: map_leaves(function, item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        items = [map_leaves(function, item) for item in nest]
        if isinstance(nest, list):
            return items
        return getattr(nest, "_make", tuple)(items)
    return function(nest)


def leaves_of(nest: object) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, nest)
    return found


def refill(nest: object, leaves: Iterable[object]) -> Any:
    supply = iter(leaves)
    return map_leaves(lambda _: next(supply), nest)


def leaves_like(model: object, nest: object, what: str) -> list[Any]:
    """The parts of `nest` at the places of `model`'s leaves. An error calls them `what`."""
    if model is None:
        return []
    mismatch = f"The {what} must be nested like their values: expected"
    if isinstance(model, dict):
        if not isinstance(nest, dict) or nest.keys() != model.keys():
            raise ShapeError(f"{mismatch} a dict with the keys {list(model)}.")
        return [leaf for key in model for leaf in leaves_like(model[key], nest[key], what)]
    if isinstance(model, list | tuple):
        if not isinstance(nest, list | tuple) or len(nest) != len(model):
            raise ShapeError(f"{mismatch} a tuple or list of {len(model)}.")
        return [leaf for pair in zip(model, nest, strict=True) for leaf in leaves_like(*pair, what)]
    return [nest]
