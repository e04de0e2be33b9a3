"""A module tree's parameters and buffers, as one flat dict."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.basics.internal import join_path
from msgflux.errors import StateError, UsageError
from msgflux.nn._base import ModuleBase
from msgflux.nn._parameter import Parameter, adopt, without_gradient
from msgflux.nn._tree import walk


class LoadResult(NamedTuple):
    """The keys that `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class _Item(NamedTuple):
    module: ModuleBase
    name: str
    value: Any


def own_buffers(module: ModuleBase) -> Iterator[tuple[str, Any]]:
    attributes = vars(module)
    return ((name, attributes[name]) for name in module._buffer_names if name in attributes)


def state_items(root: ModuleBase) -> dict[str, _Item]:
    items: dict[str, _Item] = {}
    for path, module, members in walk(root, repeats=True):
        parameters = [(member.name, member.value) for member in members.parameters]
        for name, value in (*parameters, *own_buffers(module)):
            key = join_path(path, name)
            if key in items:
                raise StateError(
                    f"Two values in {root.name} have the state key {key!r}. Give its dicts keys "
                    "that differ as text and hold no dot."
                )
            items[key] = _Item(module, name, value)
    return items


def tied_keys(items: Mapping[str, _Item]) -> list[list[str]]:
    """The groups of keys that name one and the same value."""
    ties: dict[object, list[str]] = {}
    for key, (owner, name, value) in items.items():
        identity = id(value) if isinstance(value, Parameter) else (id(owner), name)
        ties.setdefault(identity, []).append(key)
    return [keys for keys in ties.values() if len(keys) > 1]


def _snapshot(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.value()
    changeable = isinstance(value, np.ndarray | list | tuple | dict | set)  # or its members are
    return copy.deepcopy(value) if changeable else value


def state_of(root: ModuleBase) -> dict[str, Any]:
    return {key: _snapshot(item.value) for key, item in state_items(root).items()}


def load_state(root: ModuleBase, state: Mapping[str, Any], strict: bool) -> LoadResult:
    if not isinstance(state, Mapping):
        raise UsageError(
            f"load_state_dict takes what state_dict() returns, not {type(state).__name__}."
        )
    items = state_items(root)
    result = LoadResult(
        [key for key in items if key not in state], [key for key in state if key not in items]
    )
    problems = []
    if strict:
        problems += [f"missing: {key}" for key in result.missing_keys]
        problems += [f"unexpected: {key}" for key in result.unexpected_keys]
    prepared = {}
    for key, item in items.items():
        if key in state:
            try:
                prepared[key] = _prepare(state[key], item.value)
            except (TypeError, ValueError) as error:
                problems.append(f"mismatched: {key} {error}")
    for keys in tied_keys(items):
        arrays = {key: prepared[key] for key in keys if isinstance(prepared.get(key), np.ndarray)}
        if len({array.tobytes() for array in arrays.values()}) > 1:
            problems.append(f"mismatched: {' and '.join(arrays)} are tied, but differ in the state")
    if problems:
        raise StateError(
            f"The state does not fit {root.name}, which is unchanged. Build the module as it was "
            "when the state was taken; strict=False passes over missing and unexpected keys.\n  "
            + "\n  ".join(problems)
        )
    for key, value in prepared.items():
        item = items[key]
        if isinstance(item.value, Parameter):
            adopt(item.value, value)
        else:
            setattr(item.module, item.name, value)
    return result


def _prepare(given: Any, current: Any) -> Any:
    """What to store for a key, checked against what is there now."""
    if not isinstance(current, Tensor | np.ndarray):
        return _snapshot(given)
    array = np.asarray(without_gradient(given))
    numeric = current.dtype.kind in "fiub"
    if numeric and not np.can_cast(array.dtype, current.dtype, "same_kind"):
        raise TypeError(f"is {array.dtype} in the state, but {current.dtype} in the module")
    if array.shape != current.shape:
        raise ValueError(f"has shape {array.shape} in the state, but {current.shape} in the module")
    array = array.astype(current.dtype if numeric else array.dtype, order="C")
    return Tensor(array) if type(current) is Tensor else array
