"""Functions that combine the elements along axes."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._families import Linear
from msgflux.autodiff._operator import Rule

AXES: tuple[Sample, ...] = (
    lambda f, x: f(x(2, 3)),
    lambda f, x: f(x(2, 3), axis=-1),
    lambda f, x: f(x(2, 3, 2), axis=(0, 2), keepdims=True),
)


def axes_of(a: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def kept_shape(shape: tuple[int, ...], axis: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(1 if index in axis else length for index, length in enumerate(shape))


def reduced_shape(forward: Rule) -> Rule:
    """The shape rule of a reduction with the parameters `axis`, a tuple, and `keepdims`."""

    def shape(x: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
        small = np.ones([min(length, 1) for length in x.shape], x.dtype)
        dtype = forward(small, axis=axis, keepdims=keepdims).dtype
        if keepdims:
            return kept_shape(x.shape, axis), dtype
        return tuple(length for index, length in enumerate(x.shape) if index not in axis), dtype

    return shape


def _spread(g: Any, x: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
    return np.broadcast_to(g.reshape(kept_shape(x.shape, axis)), x.shape)


_sum = Linear("sum", np.add.reduce, reduced_shape(np.add.reduce), _spread)


@implements(np.sum, *AXES)
def sum_(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if dtype is not None:
        return sum_(a.astype(dtype), axis, keepdims=keepdims).astype(dtype)
    return _sum(a, axis=axes_of(a, axis), keepdims=bool(keepdims))


@implements(np.mean, *AXES)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if dtype is None and a.dtype == np.float16:  # as NumPy does, or the sum would overflow
        return mean(a, axis, np.float32, keepdims=keepdims).astype(np.float16)
    count = math.prod(a.shape[index] for index in axes_of(a, axis))
    return sum_(a, axis, dtype, keepdims=keepdims) / count
