"""Values between given ones: quantiles, and piecewise linear functions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff._dispatch import implements, unsupported
from msgflux.autodiff._families import Constant, Elementwise
from msgflux.autodiff._ops._elementwise import as_operand, cast, with_value
from msgflux.autodiff._ops._reductions import axes_of, count_of, kept_shape
from msgflux.autodiff._ops._sorting import sorted_rows
from msgflux.autodiff._tensor import Tensor, Value, as_tensor
from msgflux.autodiff._types import Array, Axes, Rule
from msgflux.errors import ArgumentError, ShapeError


def _quantile(function: Rule, whole: int) -> None:
    name = function.__name__

    def slope(g: Value, out: Value, q: Value, count: int, method: str) -> Value:
        if method != "linear":
            raise unsupported(f"The derivative of np.{name} in q, with method={method!r},")
        return g * ((count - 1) / whole)

    # The quantile of 0, 1, 2... is its place among the sorted values, whatever the method.
    place_of = Elementwise(
        f"{name}_place",
        lambda q, count, method: function(np.arange(count), q, method=method),
        slope,
    )

    @implements(
        function,
        lambda f, x: f(x(2, 3), 0.25 * whole),
        lambda f, x: f(x(2, 5), [0, 0.3 * whole, 0.9 * whole, whole], axis=-1),
        lambda f, x: f(x(2, 3, 2), [[0.4 * whole], [0.7 * whole]], (2, 0), keepdims=True),
        lambda f, x: f(x(4, 2), x(3, low=0.1, high=0.9).astype(np.float64) * whole, 0),
        lambda f, x: f(x(5), 0.625 * whole, method="lower"),
        lambda f, x: f(x(5), 0.625 * whole, method="hazen"),
        lambda f, x: f((x(4) * 9).astype(int), 0.5 * whole),
    )
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes | None = None,
        *,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        a, shares = as_tensor(a), as_operand(q)
        axes, count = axes_of(a, axis), count_of(a, axis)
        if not count:
            raise ShapeError(f"np.{name} needs values, but shape {a.shape} has none along {axes}.")
        example = q if type(q) in (int, float) else np.zeros(1, shares.dtype)
        dtype = function(np.zeros(1, a.dtype), example, method=method).dtype
        rows = np.moveaxis(sorted_rows(a, axes), -1, 0)
        result = _read_at(rows, place_of(shares, count=count, method=method), dtype)
        if a.dtype.kind == "f":
            result = np.where(np.isnan(rows[-1]), rows[-1], result)  # NaNs are sorted to the end
        return result.reshape(shares.shape + kept_shape(a.shape, axes)) if keepdims else result


def _read_at(rows: Any, place: Any, dtype: Any) -> Any:
    """The rows at these places, which may lie between two."""
    below = place.astype(np.intp)
    low = np.take(rows, below, 0)
    if place.dtype.kind != "f":
        return cast(low, dtype)
    high = np.take(rows, np.minimum(below + 1, len(rows) - 1), 0)
    gap = high - low if rows.dtype.kind == "f" else cast(high, dtype) - low
    share = (place - below).reshape(place.shape + (1,) * (rows.ndim - 1))
    near_low = share < 0.5  # from the nearer end, so that both ends are exact
    step = np.where(near_low, share, share - 1).astype(dtype)
    return cast(np.where(near_low, low, high) + gap * step, dtype)


_quantile(np.quantile, 1)
_quantile(np.percentile, 100)


def _checked_interp(x: Array, xp: Array, fp: Array, left: Array, right: Array) -> Any:
    if np.isnan(xp).any() or (xp[1:] < xp[:-1]).any():
        raise ArgumentError(
            "np.interp needs xp in increasing order, with no NaN. Sort xp and fp by np.argsort(xp)."
        )
    return np.interp(x, xp, fp, float(left), float(right))


_interp = Constant("interp", _checked_interp, lambda x, *_: (x.shape, np.float64))


@implements(
    np.interp,
    lambda f, x: f(x(2, 4), x(3, low=-0.2, high=0.2) + np.arange(-1, 2), x(3)),
    lambda f, x: f([-3, 0.5, 3], [0, 1], x(2), x(), x()),
    lambda f, x: f(x(), [-2, 0, 2], [1, 5, 2]),
    lambda f, x: f(x(3), [0], x(1), left=7),
)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
) -> Any:
    x, xp, fp = (cast(one, np.float64) for one in (x, xp, fp))
    if xp.ndim != 1 or not xp.size or xp.shape != fp.shape:
        raise ShapeError(
            f"np.interp cannot take xp of shape {xp.shape} with fp of shape {fp.shape}. Give two "
            "vectors of the same length, which is at least 1."
        )
    left = fp[0] if left is None else cast(left, np.float64).reshape(())
    right = fp[-1] if right is None else cast(right, np.float64).reshape(())
    value = _interp(x, xp, fp, left, right)
    return with_value(np.where(x < xp[0], left, _on_or_beyond(x, xp, fp, right)), value)


def _on_or_beyond(x: Tensor, xp: Tensor, fp: Tensor, right: Tensor) -> Any:
    end = np.minimum(np.searchsorted(xp, x, "right"), xp.size - 1)
    start = np.maximum(end - 1, 0)
    width = np.where(np.isnan(x), np.nan, xp[end] - xp[start])  # a NaN lies on no piece
    beyond = x > xp[-1]
    unused = beyond | (width == 0)  # there the quotient must stay finite, or its slope is NaN
    share = np.where(unused, 1, x - xp[start]) / np.where(unused, 1, width)
    return np.where(beyond, right, fp[start] * (1 - share) + fp[end] * share)
