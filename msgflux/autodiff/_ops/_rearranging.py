"""Functions that copy, drop or move elements.

Most run NumPy's own function on the elements' positions, and then read from those positions.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from msgflux.autodiff._dispatch import Sample, implements, unsupported
from msgflux.autodiff._ops._elementwise import as_element
from msgflux.autodiff._ops._indexing import ARRAY, positions, read_flat, scatter_add
from msgflux.autodiff._ops._reductions import axes_of
from msgflux.autodiff._tensor import Tensor, Value, as_tensor
from msgflux.autodiff._tensor_base import make_view
from msgflux.autodiff._types import Axes, Rule
from msgflux.errors import ShapeError


def _rearranged(function: Rule, a: ArrayLike, *options: Any) -> Tensor:
    a = as_tensor(a)
    known = (option.value() if isinstance(option, Tensor) else option for option in options)
    return read_flat(function(positions(a.shape), *known), a)


@implements(np.tile, lambda f, x: f(x(2, 2), 2), lambda f, x: f(x(2), (2, 1, 2)))
def tile(A: ArrayLike, reps: ArrayLike) -> Tensor:
    return _rearranged(np.tile, A, reps)


@implements(np.repeat, lambda f, x: f(x(2, 2), 2), lambda f, x: f(x(2, 3), [2, 0, 1], axis=-1))
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Tensor:
    return _rearranged(np.repeat, a, repeats, axis)


@implements(np.roll, lambda f, x: f(x(2, 3), 2), lambda f, x: f(x(2, 3), (1, -1), axis=(0, -1)))
def roll(a: ArrayLike, shift: ArrayLike, axis: Axes | None = None) -> Tensor:
    return _rearranged(np.roll, a, shift, axis)


@implements(np.rot90, lambda f, x: f(x(2, 3)), lambda f, x: f(x(2, 1, 3), -1, (2, 0)))
def rot90(m: ArrayLike, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    result = _rearranged(np.rot90, m, k, axes)
    make_view(result, as_tensor(m), partial(np.rot90, k=k, axes=axes))
    return result


@implements(np.delete, lambda f, x: f(x(2, 3), 1), lambda f, x: f(x(2, 3), [0, -1], axis=1))
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Tensor:
    return _rearranged(np.delete, arr, obj, axis)


@implements(np.insert, lambda f, x: f(x(2, 3), 1, x(2), 1), lambda f, x: f(x(3), [0, 2], 5))
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Tensor:
    arr = as_tensor(arr)
    values = as_element(values, arr.dtype)
    obj = obj.value() if isinstance(obj, Tensor) else obj
    index = np.insert(positions(arr.shape), obj, positions(values.shape, arr.size), axis)
    return read_flat(index, arr, values)


@implements(
    np.pad,
    lambda f, x: f(x(2, 2), 1),
    lambda f, x: f(x(2, 2), ((1, 0), (2, 1)), constant_values=((1, 2), (3, 4))),
    lambda f, x: f(x(3), (1, 2), constant_values=x(2)),
    lambda f, x: f(x(2, 2), (1, 2), "edge"),
    lambda f, x: f(x(3), 4, mode="reflect"),
    lambda f, x: f(x(3), (1, 4), "symmetric", reflect_type="even"),
    lambda f, x: f(x(2, 2), (3, 0), "wrap"),
)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise unsupported(f"np.pad with mode={mode!r}")
    if options.get("reflect_type", "even") != "even":
        raise unsupported(f"np.pad with reflect_type={options['reflect_type']!r}")
    sources = [array]
    if mode == "constant":
        sources.append(as_element(options.get("constant_values", 0), array.dtype))
        options["constant_values"] = positions(sources[1].shape, array.size)
    return read_flat(np.pad(positions(array.shape), pad_width, mode, **options), *sources)


@implements(np.flip, lambda f, x: f(x(2, 3)), lambda f, x: f(x(2, 2, 2), (0, -1)))
def flip(m: Tensor, axis: Axes | None = None) -> Tensor:
    axes = axes_of(m, axis)
    return m[tuple(slice(None, None, -1 if index in axes else 1) for index in range(m.ndim))]


@implements(np.flipud, lambda f, x: f(x(2, 3)))
def flipud(m: Tensor) -> Tensor:
    return flip(m, 0)


@implements(np.fliplr, lambda f, x: f(x(2, 3)))
def fliplr(m: Tensor) -> Tensor:
    return flip(m, 1)


def _diagonal_index(rows: int, columns: int, offset: int) -> tuple[Any, Any]:
    row = np.arange(max(-offset, 0), min(rows, columns - offset))
    return row, row + offset


@implements(
    np.diagonal,
    lambda f, x: f(x(3, 3)),
    lambda f, x: f(x(2, 3), 1),
    lambda f, x: f(x(2, 2, 3), -1, -1, 0),
    lambda f, x: f(x(2, 3), 5),
)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    axes = normalize_axis_tuple((axis1, axis2), a.ndim)
    if axes != (a.ndim - 2, a.ndim - 1):
        a = np.moveaxis(a, axes, (-2, -1))
    result = a[(..., *_diagonal_index(a.shape[-2], a.shape[-1], offset))]
    make_view(result, a, partial(np.diagonal, offset=offset, axis1=-2, axis2=-1))
    return result


@implements(np.diagflat, lambda f, x: f(x(2, 2)), lambda f, x: f(x(2), -1))
def diagflat(v: Tensor, k: int = 0) -> Tensor:
    n = v.size + abs(k)
    return scatter_add(v.ravel(), *_diagonal_index(n, n, k), template=(ARRAY, ARRAY), shape=(n, n))


@implements(np.diag, lambda f, x: f(x(3)), lambda f, x: f(x(2), 1), lambda f, x: f(x(3, 2), k=-1))
def diag(v: Tensor, k: int = 0) -> Value:
    if v.ndim not in (1, 2):
        raise ShapeError(f"np.diag needs one axis or two, not shape {v.shape}. Use np.diagonal.")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


_TRIANGLES: tuple[Sample, ...] = (
    lambda f, x: f(x(3, 3)),
    lambda f, x: f(x(2, 2, 3), 1),
    lambda f, x: f(x(3), k=-1),
    lambda f, x: f(x(2, 2) > 0),
)


@implements(np.tril, *_TRIANGLES)
def tril(m: Tensor, k: int = 0) -> Value:
    return np.where(np.tril(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


@implements(np.triu, *_TRIANGLES)
def triu(m: Tensor, k: int = 0) -> Value:
    return np.where(np.triu(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))
