"""Functions that change a shape and keep the elements."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from msgflux.autodiff._dispatch import implements, unsupported
from msgflux.autodiff._families import Viewing, stand_in
from msgflux.autodiff._tensor import Tensor, as_tensor, unshared
from msgflux.autodiff._types import Array, Axes, Rule, Shape, ShapeAndDType, Shaped


def as_shape(shape: Any) -> Shape:
    try:
        return (operator.index(shape),)
    except TypeError:
        return tuple(map(operator.index, shape))


def view_operation(name: str, forward: Rule, transpose: Rule) -> Viewing:
    def shape(x: Shaped, /, **params: object) -> ShapeAndDType:
        return forward(stand_in(x), **params).shape, x.dtype  # a view of a stand-in costs nothing

    return Viewing(name, forward, shape, transpose)


_reshape = view_operation(
    "reshape", lambda x, shape: x.reshape(shape), lambda g, x, shape: g.reshape(x.shape)
)
_transpose = view_operation(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, x, axes: g.transpose(sorted(range(len(axes)), key=axes.__getitem__)),
)
# The sweep sums a cotangent over the axes that were broadcast.
_broadcast_to = view_operation("broadcast_to", np.broadcast_to, lambda g, x, shape: g)


@implements(np.reshape, lambda f, x: f(x(2, 3), (3, -1)), lambda f, x: f(x(2, 3), 6, order="F"))
def reshape(a: Tensor, /, shape: int | Sequence[int], order: str = "C") -> Tensor:
    if order == "F":
        return reshape(a.T, as_shape(shape)[::-1]).T
    if order != "C":
        raise unsupported(f"order={order!r}, which depends on the layout in memory,")
    return _reshape(a, shape=as_shape(shape))


@implements(np.ravel, lambda f, x: f(x(2, 3)), lambda f, x: f(x(2, 3), "F"))
def ravel(a: Tensor, order: str = "C") -> Tensor:
    return reshape(a, math.prod(a.shape), order)


@implements(np.transpose, lambda f, x: f(x(2, 3)), lambda f, x: f(x(2, 3, 4), (-1, 0, 1)))
def transpose(a: Tensor, axes: Any = None) -> Tensor:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return _transpose(a, axes=tuple(order))


@implements(np.swapaxes, lambda f, x: f(x(2, 3, 4), 0, -1))
def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    order = list(range(a.ndim))
    first, second = normalize_axis_tuple((axis1, axis2), a.ndim, allow_duplicate=True)
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.broadcast_to, lambda f, x: f(x(3), (4, 3)), lambda f, x: f(x(2, 1), (3, 2, 2)))
def broadcast_to(array: Tensor, shape: int | Sequence[int]) -> Tensor:
    return _broadcast_to(array, shape=as_shape(shape))


@implements(np.matrix_transpose, lambda f, x: f(x(2, 1, 3)))
def matrix_transpose(x: Tensor, /) -> Tensor:
    return swapaxes(x, -1, -2)


def _axis_numbers(a: Tensor) -> Array:
    """An empty array whose lengths are 0, 1, 2...: its shape shows where the axes have gone."""
    return np.empty(range(a.ndim))


@implements(
    np.moveaxis, lambda f, x: f(x(2, 1, 3), 0, -1), lambda f, x: f(x(2, 1, 3), (0, 1), (1, 0))
)
def moveaxis(a: Tensor, source: Axes, destination: Axes) -> Tensor:
    return transpose(a, np.moveaxis(_axis_numbers(a), source, destination).shape)


@implements(np.rollaxis, lambda f, x: f(x(2, 1, 3), 2), lambda f, x: f(x(2, 1, 3), 0, 2))
def rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    return transpose(a, np.rollaxis(_axis_numbers(a), axis, start).shape)


@implements(np.expand_dims, lambda f, x: f(x(2, 3), 1), lambda f, x: f(x(2), axis=(0, -1)))
def expand_dims(a: Tensor, axis: Axes) -> Tensor:
    return _reshape(a, shape=np.expand_dims(stand_in(a), axis).shape)


@implements(np.squeeze, lambda f, x: f(x(1, 3, 1)), lambda f, x: f(x(1, 3, 1), axis=-1))
def squeeze(a: Tensor, axis: int | tuple[int, ...] | None = None) -> Tensor:
    return _reshape(a, shape=stand_in(a).squeeze(axis).shape)


def _at_least(function: Rule) -> None:
    @implements(function, lambda f, x: f(x()), lambda f, x: f(x(2), [1.0], x(2, 3)))
    def at_least(*arys: ArrayLike) -> Any:
        results = [_reshape(a, shape=function(stand_in(a)).shape) for a in map(as_tensor, arys)]
        return results[0] if len(results) == 1 else tuple(results)


_at_least(np.atleast_1d)
_at_least(np.atleast_2d)
_at_least(np.atleast_3d)


@implements(np.broadcast_arrays, lambda f, x: f(x(2, 1), x(3), 1.0))
def broadcast_arrays(*args: ArrayLike) -> tuple[Tensor, ...]:
    tensors = [as_tensor(a) for a in args]
    shape = np.broadcast_shapes(*(a.shape for a in tensors))
    return tuple(broadcast_to(a, shape) for a in tensors)


@implements(
    np.meshgrid,
    lambda f, x: f(x(2), x(3)),
    lambda f, x: f(x(2), [1, 2, 3], x(1), indexing="ij", sparse=True),
)
def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: Any = "xy"
) -> tuple[Tensor, ...]:
    tensors = [as_tensor(a) for a in xi]
    lines = np.meshgrid(*map(stand_in, tensors), sparse=True, indexing=indexing)
    grids = tuple(reshape(a, line.shape) for a, line in zip(tensors, lines, strict=True))
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(map(unshared, grids)) if copy else grids
