"""Running sums and products, differences, and the product, whose derivative is two of them."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._families import Fused, Linear
from msgflux.autodiff._ops._elementwise import as_operand, cast
from msgflux.autodiff._ops._reductions import AXES, axes_of, reduction
from msgflux.autodiff._tensor import Tensor, Value, as_tensor
from msgflux.autodiff._types import Axes, Rule, ShapeAndDType, Shaped
from msgflux.errors import ArgumentError

_SCANS: tuple[Sample, ...] = (
    lambda f, x: f(x(2, 3)),
    lambda f, x: f(x(5, 2), axis=0),
    lambda f, x: f(x(2, 3), -1, np.float64),
    lambda f, x: f(x(4) > 0),
    lambda f, x: f(x(2, 0), 1),
    lambda f, x: f(x()),
)


def _running_shape(x: Shaped, axis: int) -> ShapeAndDType:
    return x.shape, np.empty(0, x.dtype).cumsum().dtype


def _cumsum_transpose(g: Value, x: Shaped, axis: int) -> Value:
    return np.flip(np.cumsum(np.flip(g, axis), axis), axis)


def _before(products: Value) -> Any:
    """From running products along the last axis, those that leave out the element itself."""
    ones = np.ones(products[..., :1].shape, products.dtype)
    return np.concatenate([ones, products[..., :-1]], axis=-1)


def _recurrence(links: Value, terms: Value) -> Value:
    """Solve `y[i] = links[i - 1] * y[i - 1] + terms[i]` along the last axis, by doubling.

    It never divides, so derivatives of every order are right at zeros.
    """
    reach = 1
    while reach < terms.shape[-1]:
        later = terms[..., reach:] + links * terms[..., :-reach]
        terms = np.concatenate([terms[..., :reach], later], axis=-1)
        links = links[..., reach:] * links[..., :-reach]
        reach *= 2
    return terms


def _cumprod_push(dx: Value, out: Value, x: Value, axis: int) -> Value:
    dx, out, x = (value.swapaxes(axis, -1) for value in (dx, out, x))
    return _recurrence(x[..., 1:], dx * _before(out)).swapaxes(axis, -1)


def _cumprod_pull(g: Value, out: Value, x: Value, axis: int) -> Any:
    g, out, x = (value.swapaxes(axis, -1) for value in (g, out, x))
    after = _recurrence(x[..., :0:-1], g[..., ::-1])[..., ::-1]
    return (after * _before(out)).swapaxes(axis, -1)


def _scan(function: Rule, operation: Rule) -> None:
    @implements(function, *_SCANS)
    def scan(a: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
        if axis is None or not a.ndim:
            a = a.ravel()
        axis = normalize_axis_index(0 if axis is None else axis, a.ndim)
        return cast(operation(cast(a, dtype), axis=axis), dtype)


_scan(np.cumsum, Linear("cumsum", np.cumsum, _running_shape, _cumsum_transpose))
_scan(np.cumprod, Fused("cumprod", np.cumprod, _running_shape, _cumprod_push, _cumprod_pull))


def _product_of_others(out: Any, x: Any, axis: tuple[int, ...]) -> Any:
    kept = x.ndim - len(axis)
    last = tuple(range(kept, x.ndim))
    moved = np.moveaxis(x, axis, last)
    rows = moved.reshape((*moved.shape[:kept], math.prod(moved.shape[kept:])))
    others = _before(rows.cumprod(-1)) * _before(rows[..., ::-1].cumprod(-1))[..., ::-1]
    return np.moveaxis(others.reshape(moved.shape), last, axis)


_prod = reduction("prod", np.multiply.reduce, _product_of_others)


@implements(np.prod, *AXES, *_SCANS[1:])
def prod(
    a: Tensor, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    return cast(_prod(cast(a, dtype), axis=axes_of(a, axis), keepdims=bool(keepdims)), dtype)


@implements(
    np.diff,
    lambda f, x: f(x(2, 4)),
    lambda f, x: f(x(4, 2), 2, 0),
    lambda f, x: f(x(2, 3), prepend=x(), append=x(2, 2)),
    lambda f, x: f(x(5) > 0),
)
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Value:
    a = as_tensor(a)
    if n < 0:
        raise ArgumentError(f"The order of np.diff cannot be negative, but n={n}.")
    if n == 0:
        return a
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts: list[Any] = [as_operand(x) for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    lead = (slice(None),) * axis
    difference = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = difference(a[(*lead, slice(1, None))], a[(*lead, slice(-1))])
    return a
