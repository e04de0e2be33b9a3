"""Sliding windows, and their transpose, which adds up the elements that overlap."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from msgflux.autodiff._dispatch import implements
from msgflux.autodiff._families import Linear, stand_in
from msgflux.autodiff._ops._shapes import as_shape, view_operation
from msgflux.autodiff._sums import sum_dtype
from msgflux.autodiff._tensor import Tensor
from msgflux.autodiff._types import Array, Axes, Shape


def _add_overlaps(windows: Array, axis: int, shape: Shape) -> Array:
    # Element j of window i goes to i + j, so the loop may run over whichever is shorter.
    parts = np.moveaxis(windows, (axis, -1), (0, 1))
    if parts.shape[0] > parts.shape[1]:
        parts = parts.swapaxes(0, 1)
    total = np.zeros(shape, sum_dtype(windows.dtype, len(parts)))
    along = np.moveaxis(total, axis, 0)
    for start, part in enumerate(parts):
        along[start : start + len(part)] += part
    return total.astype(windows.dtype, copy=False)


_windows = view_operation(
    "sliding_window_view",
    lambda x, size, axis: sliding_window_view(x, size, axis),
    lambda g, x, size, axis: _overlap_add(g, axis=axis, shape=x.shape),
)
_overlap_add: Linear = Linear(
    "overlap_add",
    _add_overlaps,
    lambda windows, axis, shape: (shape, windows.dtype),
    lambda g, windows, axis, shape: _windows(g, size=windows.shape[-1], axis=axis),
)


@implements(
    sliding_window_view,
    lambda f, x: f(x(5), 2),
    lambda f, x: f(x(5, 2), 4, axis=0),
    lambda f, x: f(x(3, 4), (2, 3)),
    lambda f, x: f(x(2, 5), (2, 3), (-1, 1)),
)
def sliding_windows(x: Tensor, window_shape: Any, axis: Axes | None = None) -> Tensor:
    sizes = as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    sliding_window_view(stand_in(x), sizes, tuple(axes))  # NumPy's check of the arguments
    for size, one in zip(sizes, axes, strict=True):
        x = _windows(x, size=size, axis=one)
    return x
