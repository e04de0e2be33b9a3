"""Scores as probabilities."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from msgflux.autodiff._families import Fused
from msgflux.autodiff._tensor import Tensor, as_tensor


def as_float(input: ArrayLike) -> Tensor:
    x = as_tensor(input)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def _forward(x: Any, axis: int) -> Any:
    shifted = x - np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)
    shifted -= np.log(np.add.reduce(np.exp(shifted), axis, keepdims=True))
    return shifted


_log_softmax = Fused(
    "log_softmax",
    _forward,
    lambda x, axis: (x.shape, x.dtype),
    lambda dx, out, x, axis: dx[0] - (dx[0] * np.exp(out)).sum(axis=axis, keepdims=True),
    lambda g, wanted, out, x, axis: (g - np.exp(out) * g.sum(axis=axis, keepdims=True),),
)


def log_softmax(input: ArrayLike, axis: int = -1) -> Tensor:
    """The logarithm of the softmax along an axis, which does not overflow."""
    x = as_float(input)
    return _log_softmax(x, axis=normalize_axis_index(axis, x.ndim))  # type: ignore[no-any-return]
