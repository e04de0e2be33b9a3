"""Scores as probabilities."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array, Fused, ShapeAndDType, Shaped, Value
from msgflux.errors import ArgumentError
from msgflux.nn.functional._operands import as_float


def _shifted(x: Array, axis: int) -> Array:
    return x - np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)


# A difference that overflows is -inf, whose share is rightly 0.
@np.errstate(all="ignore")
def log_shares(x: Array, axis: int) -> Array:
    shifted = _shifted(x, axis)
    shifted -= np.log(np.add.reduce(np.exp(shifted), axis, keepdims=True))
    return shifted


@np.errstate(all="ignore")
def _shares(x: Array, axis: int) -> Array:
    shares = _shifted(x, axis)
    np.exp(shares, out=shares)
    shares /= np.add.reduce(shares, axis, keepdims=True)
    return shares


def _shares_or_zeros(x: Array, axis: int) -> Array:
    shares = _shares(x, axis)
    np.copyto(shares, 0, where=(x == -np.inf).all(axis, keepdims=True))
    return shares


def _same_shape(x: Shaped, axis: int) -> ShapeAndDType:
    return x.shape, x.dtype


def through_shares(d: Value, out: Value, x: Value, axis: int) -> Value:
    return out * (d - (d * out).sum(axis=axis, keepdims=True))


fused_softmax = Fused("softmax", _shares, _same_shape, through_shares)
# A row that is all -inf gives zeros.
masked_softmax = Fused("softmax", _shares_or_zeros, _same_shape, through_shares)
_log_softmax = Fused(
    "log_softmax",
    log_shares,
    _same_shape,
    lambda dx, out, x, axis: dx - (dx * np.exp(out)).sum(axis=axis, keepdims=True),
    lambda g, out, x, axis: g - np.exp(out) * g.sum(axis=axis, keepdims=True),
)


class _Default(int):
    """A number that can be told from the same number given by the caller."""


_LAST = _Default(-1)


def _axis(x: Tensor, axis: int, dim: int | None) -> int:
    if dim is not None and axis is not _LAST:
        raise ArgumentError("axis and dim are two names for one option. Give only one.")
    return normalize_axis_index(axis if dim is None else dim, x.ndim)


def softmax(input: ArrayLike, axis: int = _LAST, *, dim: int | None = None) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along an axis, without overflow.

    A score of `-inf` gets 0. A row with `inf`, or with nothing but `-inf`, gives NaN. `dim` is
    another name for `axis`.
    """
    x = as_float(input)
    return fused_softmax(x, axis=_axis(x, axis, dim))


def log_softmax(input: ArrayLike, axis: int = _LAST, *, dim: int | None = None) -> Tensor:
    """The logarithm of the softmax along an axis, which does not overflow.

    `dim` is another name for `axis`.
    """
    x = as_float(input)
    return _log_softmax(x, axis=_axis(x, axis, dim))
