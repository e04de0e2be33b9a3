"""Functions that put elements in order."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._families import Constant
from msgflux.autodiff._ops._reductions import AXES, axes_of, count_of, kept_shape
from msgflux.autodiff._tensor import Tensor
from msgflux.autodiff._types import Axes

_ORDERS: tuple[Sample, ...] = (
    lambda f, x: f(x(2, 3)),
    lambda f, x: f(x(3, 2), 0, "stable"),
    lambda f, x: f(x(2, 3), axis=None, stable=True),
)

_argsort = Constant("argsort", np.argsort, lambda x, **_: (x.shape, np.intp))


@implements(np.argsort, *_ORDERS)
def argsort(
    a: Tensor, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Any:
    if axis is None:
        a, axis = a.ravel(), 0
    return _argsort(a, axis=normalize_axis_index(axis, a.ndim), kind=kind, stable=stable)


@implements(np.sort, *_ORDERS)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: bool | None = None) -> Any:
    # Every kind gives the same values. A stable one gives ties the same gradient on any machine.
    np.sort([], kind=kind, stable=stable)  # NumPy's check of the options
    return np.take_along_axis(a, argsort(a, axis, stable=True), axis)


def sorted_rows(a: Any, axes: tuple[int, ...]) -> Any:
    """The elements along these axes, in order along one last axis."""
    moved = np.moveaxis(a, axes, range(-len(axes), 0))
    return sort(moved.reshape((*moved.shape[: a.ndim - len(axes)], count_of(a, axes))))


@implements(np.median, *AXES)
def median(a: Any, axis: Axes | None = None, *, keepdims: bool = False) -> Any:
    axes, count = axes_of(a, axis), count_of(a, axis)
    rows = sorted_rows(a, axes)
    middle = rows[..., (count - 1) // 2 : count // 2 + 1].mean(-1)
    if count and a.dtype.kind == "f":
        last = rows[..., -1]  # where NaNs are sorted to
        middle = np.where(np.isnan(last), last, middle)
    return middle.reshape(kept_shape(a.shape, axes)) if keepdims else middle
