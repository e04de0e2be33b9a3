"""Functions that change a shape and keep the elements."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from msgflux.autodiff._dispatch import implements, unsupported
from msgflux.autodiff._families import Linear, view_shape


def as_shape(shape: Any) -> tuple[int, ...]:
    try:
        return (operator.index(shape),)
    except TypeError:
        return tuple(map(operator.index, shape))


def _view(name: str, forward: Any, transpose: Any) -> Linear:
    return Linear(name, forward, view_shape(forward), transpose)


_reshape = _view(
    "reshape", lambda x, shape: x.reshape(shape), lambda g, x, shape: g.reshape(x.shape)
)
_transpose = _view(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, x, axes: g.transpose(sorted(range(len(axes)), key=axes.__getitem__)),
)
# The sweep sums a cotangent over the axes that were broadcast.
_broadcast_to = _view("broadcast_to", np.broadcast_to, lambda g, x, shape: g)


@implements(np.reshape, lambda f, x: f(x(2, 3), (3, -1)), lambda f, x: f(x(2, 3), 6, order="F"))
def reshape(a: Any, /, shape: Any, order: str = "C") -> Any:
    if order == "F":
        return reshape(a.T, as_shape(shape)[::-1]).T
    if order != "C":
        raise unsupported(f"order={order!r}, which depends on the layout in memory,")
    return _reshape(a, shape=as_shape(shape))


@implements(np.ravel, lambda f, x: f(x(2, 3)), lambda f, x: f(x(2, 3), "F"))
def ravel(a: Any, order: str = "C") -> Any:
    return reshape(a, math.prod(a.shape), order)


@implements(np.transpose, lambda f, x: f(x(2, 3)), lambda f, x: f(x(2, 3, 4), (-1, 0, 1)))
def transpose(a: Any, axes: Any = None) -> Any:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return _transpose(a, axes=tuple(order))


@implements(np.swapaxes, lambda f, x: f(x(2, 3, 4), 0, -1))
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order = list(range(a.ndim))
    first, second = normalize_axis_tuple((axis1, axis2), a.ndim, allow_duplicate=True)
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.broadcast_to, lambda f, x: f(x(3), (4, 3)), lambda f, x: f(x(2, 1), (3, 2, 2)))
def broadcast_to(array: Any, shape: Any) -> Any:
    return _broadcast_to(array, shape=as_shape(shape))
