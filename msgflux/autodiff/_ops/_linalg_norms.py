"""Norms of vectors and matrices. Where a norm is zero it has a kink, and its slope there is 0."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._families import Elementwise
from msgflux.autodiff._ops._linalg_spectra import spaced, svdvals
from msgflux.autodiff._ops._reductions import kept_shape
from msgflux.autodiff._tensor import Tensor, Value
from msgflux.autodiff._types import Axes, Rule
from msgflux.errors import ArgumentError, ShapeError


def _root_partial(g: Value, root: Value, x: Value, order: float) -> Value:
    return g * root / (order * np.where(root == 0, 1, x))


_root = Elementwise(
    "root", lambda x, order: np.sqrt(x) if order == 2 else x ** (1 / order), _root_partial
)


def _extreme(magnitudes: Tensor, axis: Axes, order: float) -> Tensor:
    if order < 0:
        return magnitudes.min(axis)
    # The largest of no magnitudes is zero, which is also their sum.
    return magnitudes.max(axis) if magnitudes.size else magnitudes.sum(axis)


def _vector_norm(x: Tensor, order: float | str | None, axes: tuple[int, ...]) -> Any:
    if isinstance(order, str):
        raise ArgumentError(f"A vector's norm takes a number as ord, not {order!r}.")
    order = 2.0 if order is None else float(order)
    if order == 2:
        return _root((x * x).sum(axes), order=order)
    if order == 0:
        return (x != 0).astype(x.dtype).sum(axes)
    if order == 1:
        return abs(x).sum(axes)
    if abs(order) == np.inf:
        return _extreme(abs(x), axes, order)
    if order > 1:
        return _root((abs(x) ** order).sum(axes), order=order)
    # The power's slope at zero is infinite. Keeping zeros out of it gives them a slope of 0.
    zero = x == 0
    powers = np.where(zero, 0 if order > 0 else np.inf, np.where(zero, 1, abs(x)) ** order)
    return _root(powers.sum(axes), order=order)


def _matrix_norm(x: Any, order: float | str | None, axes: tuple[int, ...]) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, axes)
    x = np.moveaxis(x, axes, (-2, -1))
    if order == "nuc":
        return svdvals(x).sum(-1)
    if order in (2, -2):
        return _extreme(svdvals(x), -1, order)
    if order in (1, -1, np.inf, -np.inf):
        return _extreme(abs(x).sum(-2 if abs(order) == 1 else -1), -1, order)
    raise ArgumentError(
        f"A matrix's norm takes 'fro', 'nuc', 1, -1, 2, -2, inf or -inf as ord, not {order!r}."
    )


def _measure(
    kind: Rule, x: Tensor, order: float | str | None, axis: Axes | None, keepdims: bool
) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    result = kind(x if x.dtype.kind == "f" else x.astype(np.float64), order, axes)
    return result.reshape(kept_shape(x.shape, axes)) if keepdims else result


def _vector_sample(order: float | str | None, f: Rule, x: Rule) -> Any:
    return f(x(2, 3, low=0.5, high=2) * np.array([1, -1, 1], np.float32), order, axis=-1)


def _matrix_sample(order: float | str, f: Rule, x: Rule) -> Any:
    return f(spaced(x, 2, 3), order)


_SAMPLES: list[Sample] = [
    *(functools.partial(_vector_sample, n) for n in (None, 0, 1, 3, 0.5, -1, np.inf, -np.inf)),
    *(functools.partial(_matrix_sample, n) for n in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)),
    lambda f, x: f(x(2, 3, 2), keepdims=True),
    lambda f, x: f(x(2, 3, 2), 1, (2, 0), True),
]


@implements(np.linalg.norm, *_SAMPLES)
def norm(
    x: Tensor, ord: float | str | None = None, axis: Axes | None = None, keepdims: bool = False
) -> Any:
    count = x.ndim if axis is None else np.size(axis)
    if count == 1 or (axis is None and ord is None):
        return _measure(_vector_norm, x, ord, axis, keepdims)
    if count == 2:
        return _measure(_matrix_norm, x, ord, axis, keepdims)
    raise ShapeError(
        f"norm works over one axis or two, not {count} of shape {x.shape}. "
        "Pass axis=, or use np.linalg.vector_norm."
    )


@implements(
    np.linalg.vector_norm,
    lambda f, x: f(x(2, 3)),
    lambda f, x: f(x(2, 3, 2), axis=(0, -1), keepdims=True, ord=3),
)
def vector_norm(
    x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float | str = 2
) -> Any:
    return _measure(_vector_norm, x, ord, axis, keepdims)


@implements(
    np.linalg.matrix_norm,
    lambda f, x: f(x(2, 2, 3)),
    lambda f, x: f(spaced(x, 2, 3, 2), keepdims=True, ord=2),
)
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str = "fro") -> Any:
    return _measure(_matrix_norm, x, ord, (-2, -1), keepdims)
