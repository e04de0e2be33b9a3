"""Functions that combine the elements along axes."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._families import Constant, Elementwise, Fused, Linear
from msgflux.autodiff._ops._elementwise import cast, quotient_or_zero, same
from msgflux.autodiff._tensor import Tensor, Value, as_tensor
from msgflux.autodiff._types import Array, Axes, Rule, Shape, ShapeAndDType, Shaped
from msgflux.errors import ArgumentError, ShapeError

AXES: tuple[Sample, ...] = (
    lambda f, x: f(x(2, 3)),
    lambda f, x: f(x(2, 3), axis=-1),
    lambda f, x: f(x(2, 3, 2), axis=(2, 0), keepdims=True),
    lambda f, x: f((x(2, 3) * 50).astype(np.int8), 0),
)
_TYPED: tuple[Sample, ...] = (*AXES, lambda f, x: f(x(2, 3), 0, np.float64))
_SPREADS: tuple[Sample, ...] = (
    *_TYPED,
    lambda f, x: f(x(2, 3), axis=1, ddof=1),
    lambda f, x: f(x(4), correction=1),
)


def axes_of(a: Shaped, axis: Axes | None) -> tuple[int, ...]:
    if axis is None or (not a.ndim and axis in (0, -1)):  # NumPy lets a scalar have these two
        return tuple(range(a.ndim))
    return normalize_axis_tuple(axis, a.ndim)


def kept_shape(shape: Shape, axis: tuple[int, ...]) -> Shape:
    return tuple(1 if index in axis else length for index, length in enumerate(shape))


def count_of(a: Shaped, axis: Axes | None) -> int:
    """How many elements go into each result."""
    return math.prod(a.shape[index] for index in axes_of(a, axis))


def reduced_shape(forward: Rule) -> Rule:
    """The shape rule of a reduction with the parameters `axis`, a tuple, and `keepdims`."""

    def shape(x: Shaped, axis: tuple[int, ...], keepdims: bool) -> ShapeAndDType:
        small = np.ones([min(length, 1) for length in x.shape], x.dtype)
        dtype = forward(small, axis=axis, keepdims=keepdims).dtype
        if keepdims:
            return kept_shape(x.shape, axis), dtype
        return tuple(length for index, length in enumerate(x.shape) if index not in axis), dtype

    return shape


def reduction(name: str, forward: Rule, slopes: Rule) -> Fused:
    """A reduction, given `slopes(out, x, axis)`: its derivative in each element of `x`."""

    def push(dx: Value, out: Value, x: Value, axis: tuple[int, ...], keepdims: bool) -> Any:
        return _sum(dx * slopes(out, x, axis), axis=axis, keepdims=keepdims)

    def pull(g: Value, out: Value, x: Value, axis: tuple[int, ...], keepdims: bool) -> Any:
        return g.reshape(kept_shape(x.shape, axis)) * slopes(out, x, axis)

    return Fused(name, forward, reduced_shape(forward), push, pull)


def _spread(g: Value, x: Shaped, axis: tuple[int, ...], keepdims: bool) -> Value:
    return np.broadcast_to(g.reshape(kept_shape(x.shape, axis)), x.shape)


_sum = Linear("sum", np.add.reduce, reduced_shape(np.add.reduce), _spread)


@implements(np.sum, *_TYPED, lambda f, x: f(x()), lambda f, x: f(x(0, 2), axis=0))
def sum_(
    a: Value, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    if dtype is not None:
        return cast(sum_(cast(a, dtype), axis, keepdims=keepdims), dtype)
    return _sum(a, axis=axes_of(a, axis), keepdims=bool(keepdims))


@implements(np.mean, *_TYPED, lambda f, x: f(x(4) * 5, dtype=int))
def mean(
    a: Tensor, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    if dtype is None and a.dtype == np.float16:  # as NumPy does, or the sum would overflow
        return mean(a, axis, np.float32, keepdims=keepdims).astype(np.float16)
    if dtype is None and a.dtype.kind != "f":
        dtype = np.float64
    return cast(sum_(a, axis, dtype, keepdims=keepdims) / count_of(a, axis), dtype)


_GAPS: tuple[Sample, ...] = (
    *_TYPED,
    lambda f, x: f(np.where(np.eye(2, 3), np.nan, x(2, 3)), axis=0),
)


@implements(np.nansum, *_GAPS)
def nansum(
    a: Tensor, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    present = np.where(np.isnan(a), 0, a) if a.dtype.kind == "f" else a
    return sum_(present, axis, dtype, keepdims=keepdims)


@implements(np.nanmean, *_GAPS)
def nanmean(
    a: Tensor, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    if a.dtype.kind != "f":
        return mean(a, axis, dtype, keepdims=keepdims)
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise ArgumentError(f"np.nanmean of floats needs a float dtype, not {np.dtype(dtype)}.")
    total = nansum(a, axis, dtype, keepdims=keepdims)
    count = sum_(~np.isnan(a), axis, keepdims=keepdims)
    return cast(total / np.where(count == 0, np.nan, count), total.dtype)


def _share_ties(out: Array, x: Array, axis: tuple[int, ...]) -> Any:
    chosen = (x == out.reshape(kept_shape(x.shape, axis))) | np.isnan(x)
    return np.divide(chosen, chosen.sum(axis=axis, keepdims=True), dtype=x.dtype)


_shares = Constant("shares", _share_ties, lambda out, x, axis: (x.shape, x.dtype))


def _extreme(ufunc: np.ufunc, *functions: Rule) -> None:
    operation = reduction(
        functions[0].__name__, ufunc.reduce, lambda out, x, axis: _shares(out, x, axis=axis)
    )

    def extreme(a: Tensor, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
        return operation(a, axis=axes_of(a, axis), keepdims=bool(keepdims))

    for function in functions:
        implements(function, *AXES, lambda f, x: f(x()))(extreme)


_extreme(np.maximum, np.max, np.amax)
_extreme(np.minimum, np.min, np.amin)


@implements(np.ptp, *AXES)
def ptp(a: Tensor, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


def _dispersion(function: Rule, from_variance: Rule) -> None:
    @implements(function, *_SPREADS)
    def dispersion(
        a: Tensor,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        correction: float | None = None,
    ) -> Tensor:
        if correction is not None and ddof != 0:
            raise ArgumentError("ddof and correction are two names for one option. Give only one.")
        freedom = count_of(a, axis) - float(ddof if correction is None else correction)
        squares = np.square(a - mean(a, axis, dtype, keepdims=True))
        wide = dtype
        if dtype is None and a.dtype == np.float16:  # the count may not fit
            wide, dtype = np.float32, np.float16
        variance = cast(sum_(squares, axis, wide, keepdims=keepdims) / max(freedom, 0), dtype)
        return cast(from_variance(variance), dtype)


_dispersion(np.var, same)
_dispersion(np.std, Elementwise("std", np.sqrt, lambda g, out, x: quotient_or_zero(g, 2 * out)))


@implements(
    np.average,
    *AXES,
    lambda f, x: f(x(2, 3), axis=0, returned=True),
    lambda f, x: f(x(2, 3), weights=x(2, 3, low=0.5, high=2)),
    lambda f, x: f(x(2, 3), 0, [1, 3], True, keepdims=True),
    lambda f, x: f(np.arange(12).reshape(2, 2, 3), (2, 0), x(3, 2, low=0.5, high=2)),
)
def average(
    a: ArrayLike,
    axis: Axes | None = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = as_tensor(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        return (result, np.full_like(result, count_of(a, axis))) if returned else result
    weights = _aligned(as_tensor(weights), a, axis)
    dtype = np.result_type(a.dtype, weights.dtype, *([] if a.dtype.kind == "f" else [np.float64]))
    total = sum_(weights, axis, dtype, keepdims=keepdims)
    result = sum_(cast(a, dtype) * weights, axis, keepdims=keepdims) / total
    return (result, np.broadcast_to(total, result.shape)) if returned else result


def _aligned(weights: Tensor, a: Tensor, axis: Axes | None) -> Tensor:
    if weights.shape == a.shape:
        return weights
    axes = axes_of(a, axis)
    if weights.shape != tuple(a.shape[index] for index in axes):
        raise ShapeError(
            f"Weights of shape {weights.shape} do not fit shape {a.shape} with axis={axis}. "
            "Give them the values' shape, or the lengths of the axes named."
        )
    shape = [length if index in axes else 1 for index, length in enumerate(a.shape)]
    return weights.transpose(np.argsort(axes).tolist()).reshape(shape)
