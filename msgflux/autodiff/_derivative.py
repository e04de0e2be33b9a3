"""The derivative of one run of some code, with respect to inputs that no one else shares.

Fresh inputs are what keeps nested derivatives apart: a sweep stops at its own.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msgflux.autodiff._families import Linear
from msgflux.autodiff._messages import untracked
from msgflux.autodiff._node import UNTRACKED, Leaf
from msgflux.autodiff._pending import Pending
from msgflux.autodiff._scope import GradBlock
from msgflux.autodiff._sweep import Path, pull_back, push_forward
from msgflux.autodiff._tensor import Tensor, new_leaf, wrap
from msgflux.autodiff._types import Shaped

identity = Linear("identity", lambda x: x, lambda x: (x.shape, x.dtype), lambda g, x: g)


def fresh(value: Any, lifted: bool) -> Tensor:
    """A new input with this value. Lifted, it stays connected to what the value came from."""
    if isinstance(value, Tensor):
        if lifted:
            value = identity(value)
            if value.requires_grad:
                return value  # type: ignore[no-any-return]
        value = value._data
    return wrap(value, new_leaf(value))


class Derivative:
    """Both modes, between fresh inputs and recorded outputs. `None` is zero throughout.

    Args:
        inputs: Tensors that no other derivative uses, as from `fresh`. `None` for a fixed one.
        outputs: Tensors, or anything else for a constant.
    """

    def __init__(self, inputs: Sequence[Tensor | None], outputs: Sequence[object]) -> None:
        self._keys = [None if x is None or x._source is None else x._source._key for x in inputs]
        self._ends = [y._source if isinstance(y, Tensor) else None for y in outputs]
        if UNTRACKED in self._ends:
            raise untracked("The function's result")
        self._starts = {key for key in self._keys if key is not None}
        self._path = Path(filter(None, self._ends), self._starts)

    def pull(self, cotangents: Sequence[Any], lifted: bool, linear: bool = False) -> list[Any]:
        seeds: dict[int, Any] = {}
        for end, cotangent in zip(self._ends, cotangents, strict=True):
            if end is not None and cotangent is not None:
                seeds[end._key] = seeds[end._key] + cotangent if end._key in seeds else cotangent
        found = pull_back(self._path, seeds, self._starts, lifted=lifted, linear=linear)
        return [None if key is None else found.get(key) for key in self._keys]

    def push(self, tangents: Sequence[Any], lifted: bool) -> list[Any]:
        seeds = {
            key: tangent
            for key, tangent in zip(self._keys, tangents, strict=True)
            if key is not None and tangent is not None
        }
        found = push_forward(self._path, seeds, lifted=lifted)
        return [None if end is None else found.get(end._key) for end in self._ends]


def or_zeros(derivatives: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """The derivatives, with zeros like its value in the place of each `None`."""

    def zeros(value: Any) -> Any:
        return np.zeros(value.shape, value.dtype) if hasattr(value, "shape") else type(value)()

    return [zeros(x) if one is None else one for one, x in zip(derivatives, values, strict=True)]


def any_tensor(values: Sequence[object]) -> bool:
    """Whether a rule was called by a lifted sweep, told from its tangents or cotangents."""
    return any(isinstance(value, Tensor) for value in values)


def transpose_map(
    function: Callable[[list[Any]], Sequence[Any]],
    examples: Sequence[Shaped | None],
    cotangents: Sequence[Any],
) -> list[Any]:
    """Apply the transpose of a linear function, which is traced on inputs that have no values.

    `examples` give their shapes and dtypes; for each that is `None`, the function gets `None`.
    """
    inputs = [None if x is None else wrap(Pending(x.shape, x.dtype), Leaf()) for x in examples]
    with GradBlock(record=True):
        outputs = function(inputs)
    return Derivative(inputs, outputs).pull(cotangents, any_tensor(cotangents), linear=True)
