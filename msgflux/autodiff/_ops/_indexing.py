"""Reading by index, its transpose, which is adding by index, and what is built on the two.

An index is split in two. Its arrays are operands, so that they may be tensors not yet computed.
The rest is a template, in which `ARRAY` marks their places.
"""

import enum
import math
import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._families import Constant, Linear, Viewing, stand_in
from msgflux.autodiff._ops._elementwise import as_element
from msgflux.autodiff._pending import Pending
from msgflux.autodiff._sums import SHORT, sum_dtype
from msgflux.autodiff._tensor import Tensor, Value, as_tensor
from msgflux.autodiff._types import Array, DType, Shape
from msgflux.errors import ArgumentError, ShapeError, UsageError


class _Mark(enum.Enum):
    ARRAY = "array"


ARRAY = _Mark.ARRAY
Template = tuple[Any, ...]

_BLOCK = 2**14  # elements
_LONG_RUN = 2**11  # the elements summed into one row that repay a turn of a Python loop
# Complex numbers add part by part, so two floats can be added for the price of one.
_PAIRS: dict[Any, Any] = {np.dtype("f4"): np.dtype("c8"), np.dtype("f8"): np.dtype("c16")}


def split_index(index: object, *, read_masks: bool = True) -> tuple[Template, list[Any]]:
    template: list[Any] = []
    arrays: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            template.append(slice(*(n if n is None else operator.index(n) for n in bounds)))
        elif isinstance(item, Tensor | np.ndarray | list | tuple | range):
            template.append(ARRAY)
            # A mask decides the shape of what is selected, so its value is needed now.
            needed = read_masks and isinstance(item, Tensor) and item.dtype == bool
            arrays.append(_index_array(np.asarray(item) if needed else item))
        else:
            template.append(item)
    return tuple(template), arrays


def _index_array(item: Any) -> Value:
    if isinstance(item, Tensor):
        return item
    array = np.asarray(item)
    return array.astype(np.intp) if array.size == 0 and array is not item else array


def join_index(template: Template, arrays: Sequence[Any]) -> Template:
    if not arrays:
        return template
    supply = iter(arrays)
    return tuple(next(supply) if item is ARRAY else item for item in template)


def selected_shape(shape: Shape, template: Template, arrays: Sequence[Any]) -> Shape:
    known = [stand_in(a) if isinstance(a, Pending | Tensor) else a for a in arrays]
    return np.empty(shape, dtype=[])[join_index(template, known)].shape  # elements of no size


def _gather(x: Array, *arrays: Array, template: Template) -> Array:
    if template == (ARRAY,) and arrays[0].dtype.kind == "i" and x.ndim:
        return x.take(arrays[0], axis=0)
    return x[join_index(template, arrays)]


def _zero_rows(shape: Shape, dtype: DType, targets: Array) -> Array:
    """Zeros, in a dtype that is wide enough for the row that is named most often."""
    terms = targets.size
    if terms > SHORT:
        terms = np.bincount(targets.astype(np.intp) % shape[0]).max()
    return np.zeros(shape, sum_dtype(dtype, terms))


def _add_rows_at(result: Array, targets: Array, rows_of: Callable[[slice], Any]) -> None:
    """`np.add.at` for the rows of a new matrix, a few at a time so that they stay in the cache."""
    dtype = result.dtype
    if result.shape[1] % 2 == 0:
        result = result.view(_PAIRS.get(dtype, dtype))
    width = result.shape[1]
    flat, columns = result.reshape(-1), np.arange(width)  # add.at is fast only on a flat array
    starts, step = targets.astype(np.intp)[:, None] * width, _BLOCK // (width or 1) + 1
    for start in range(0, len(targets), step):
        part = slice(start, start + step)
        rows = np.ascontiguousarray(rows_of(part), dtype).reshape(-1).view(flat.dtype)
        np.add.at(flat, (starts[part] + columns).reshape(-1), rows)


def _sum_rows(x: Array, sources: Array, targets: Array, size: int) -> Array:
    result = _zero_rows((size, x.shape[1]), x.dtype, targets)
    if sources.size * x.shape[1] > size * _LONG_RUN and (targets[:-1] <= targets[1:]).all():
        edges = np.searchsorted(targets, np.arange(size + 1)).tolist()
        for row, (start, stop) in zip(result, pairwise(edges), strict=True):
            np.add.reduce(x.take(sources[start:stop], 0), 0, row.dtype, row)
    else:
        _add_rows_at(result, targets, lambda part: x.take(sources[part], 0))
    return result.astype(x.dtype, copy=False)


def _scatter_add(values: Array, *arrays: Array, template: Template, shape: Shape) -> Array:
    if not arrays:
        result = np.zeros(shape, values.dtype)
        result[template] = values
    elif template == (ARRAY,) and arrays[0].dtype.kind == "i" and len(shape) > 1:
        indices, width = arrays[0].reshape(-1), math.prod(shape[1:])
        rows, result = values.reshape(indices.size, width), _zero_rows(shape, values.dtype, indices)
        _add_rows_at(result.reshape(shape[0], width), indices, rows.__getitem__)
    else:
        result = np.zeros(shape, sum_dtype(values.dtype, values.size))
        np.add.at(result, join_index(template, arrays), values.astype(result.dtype, copy=False))
    return result.astype(values.dtype, copy=False)


gather: Viewing = Viewing(
    "getitem",
    _gather,
    lambda x, *arrays, template: (selected_shape(x.shape, template, arrays), x.dtype),
    lambda g, x, *arrays, template: scatter_add(g, *arrays, template=template, shape=x.shape),
)
scatter_add: Linear = Linear(
    "scatter_add",
    _scatter_add,
    lambda values, *arrays, template, shape: (shape, values.dtype),
    lambda g, values, *arrays, template, shape: gather(g, *arrays, template=template),
)
# Adds row `sources[i]` of a matrix to row `targets[i]` of `size` rows of zeros: a gather and a
# scatter, without the large array between them.
sum_rows: Linear = Linear(
    "sum_rows",
    _sum_rows,
    lambda x, sources, targets, size: ((size, x.shape[1]), x.dtype),
    lambda g, x, sources, targets, size: sum_rows(g, targets, sources, size=x.shape[0]),
)


@implements(
    operator.getitem,
    lambda f, x: f(x(3, 4), (-1, slice(None, None, -2))),
    lambda f, x: f(x(3, 4), (..., None, 1)),
    lambda f, x: f(x(3, 2), [0, 0, -1]),
    lambda f, x: f(x(3, 2, 4), ([[0], [2]], slice(None), [1, 1, 3])),
    lambda f, x: f(x(2, 3), (slice(None), np.array([True, False, True]))),
    lambda f, x: f(x(2, 3), x(2, 3) > 0),
    lambda f, x: f(x(3), []),
)
def getitem(a: Tensor, index: object) -> Tensor:
    template, arrays = split_index(index)
    return gather(a, *arrays, template=template)


def positions(shape: Shape, start: int = 0) -> Array:
    """Each element's place in the flattened array, counted from `start`."""
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def read_flat(index: object, *sources: Value) -> Tensor:
    """Read by position from tensors that are flattened and laid end to end."""
    flat = sources[0].ravel() if len(sources) == 1 else np.concatenate(sources, axis=None)
    return gather(flat, index, template=(ARRAY,))


@implements(
    np.take,
    lambda f, x: f(x(2, 3), [[0, 5], [5, -1]]),
    lambda f, x: f(x(2, 3), 1, axis=-1),
    lambda f, x: f(x(3, 2), x(4, 3).argmax(1), 0),
    lambda f, x: f(x(3), [True, False]),
    lambda f, x: f(x(3), [-4, 7], mode="wrap"),
    lambda f, x: f(x(3), [-1, 7], mode="clip"),
)
def take(a: Tensor, indices: ArrayLike, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    if axis is None or not a.ndim:
        a = a.ravel()
    axis = normalize_axis_index(axis or 0, a.ndim)
    indices = _index_array(indices)
    if indices.dtype.kind in "bu":
        indices = indices.astype(np.intp)
    if mode == "wrap":
        indices = indices % a.shape[axis]
    elif mode == "clip":
        indices = np.clip(indices, 0, a.shape[axis] - 1)
    elif mode != "raise":
        raise ArgumentError(f"The mode of np.take is 'raise', 'wrap' or 'clip', not {mode!r}.")
    return gather(a, indices, template=(*(slice(None),) * axis, ARRAY))


@implements(
    np.take_along_axis,
    lambda f, x: f(x(2, 3), np.array([[0, 0], [2, -1]]), 1),
    lambda f, x: f(x(3, 2), np.array([[2], [0]]), axis=0),
    lambda f, x: f(x(2, 2), np.array([3, 0]), None),
    lambda f, x: f(np.eye(3), x(3, 3).argsort(), -1),
)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr, indices = as_tensor(arr), as_tensor(indices)
    if axis is None:
        arr, axis = arr.ravel(), 0
    if indices.dtype.kind not in "iu":
        raise UsageError(f"np.take_along_axis needs integer indices, not {indices.dtype}.")
    if indices.ndim != arr.ndim:
        raise ShapeError(
            f"np.take_along_axis needs as many axes in the indices, {indices.shape}, as in the "
            f"values, {arr.shape}. Add the missing ones with np.expand_dims."
        )
    arrays = list(np.indices(arr.shape, sparse=True))
    arrays[normalize_axis_index(axis, arr.ndim)] = indices
    return gather(arr, *arrays, template=(ARRAY,) * arr.ndim)


def _origins(*arrays: Array, template: Template, shape: Shape, given: Shape) -> Array:
    """After an assignment, where each element comes from: its own place, or a value's."""
    origins = positions(shape)
    origins[join_index(template, arrays)] = positions(given, origins.size)
    return origins


_assigned = Constant("set", _origins, lambda *arrays, template, shape, given: (shape, np.intp))

_UPDATES: tuple[Sample, ...] = (
    lambda f, x: f(x(3, 2), 1, x(2)),
    lambda f, x: f(x(2, 4), (..., slice(None, None, -2)), 1.5),
    lambda f, x: f(x(3, 2), [0, 2, 0], x(3, 1)),
    lambda f, x: f(x(2, 3), ([1, 1], [2, -1]), x(1, 2)[0]),
    lambda f, x: f(x(2, 3), x(2, 3) > 0, x()),
    lambda f, x: f(x(3), np.array([True, False, True]), x(2)),
    lambda f, x: f(x(3), [], 1.0),
)


def _fitted(a: Value, template: Template, arrays: list[Any], values: ArrayLike) -> tuple[Any, Any]:
    """The values in the dtype of `a` and without spare axes, and the shape that they will fill."""
    values = as_element(values, a.dtype)
    shape = selected_shape(a.shape, template, arrays)
    if values.ndim > len(shape) and set(values.shape[: values.ndim - len(shape)]) == {1}:
        values = values.reshape(values.shape[values.ndim - len(shape) :])
    pairs = zip(values.shape[::-1], shape[::-1], strict=False)
    if values.ndim > len(shape) or any(given not in (1, wanted) for given, wanted in pairs):
        raise ShapeError(f"Values of shape {values.shape} do not fit a selection of {shape}.")
    return values, shape


@implements(operator.setitem, *_UPDATES)
def set_at(a: Value, index: object, values: ArrayLike) -> Tensor:
    # One value fits any selection, so a mask need not be known yet.
    template, arrays = split_index(index, read_masks=np.size(values) != 1)
    values, _ = _fitted(a, template, arrays, values)
    origins = _assigned(*arrays, template=template, shape=a.shape, given=values.shape)
    return read_flat(origins, a, values)


@implements(operator.iadd, *_UPDATES)
def add_at(a: Tensor, index: object, values: ArrayLike) -> Any:
    template, arrays = split_index(index, read_masks=False)
    if len(arrays) == 1 and arrays[0].dtype == bool:  # a mask names no place twice
        return a + set_at(np.zeros_like(a), index, values)
    template, arrays = split_index(index)
    values, shape = _fitted(a, template, arrays, values)
    spread = values if values.shape == shape else np.broadcast_to(values, shape)
    return a + scatter_add(spread, *arrays, template=template, shape=a.shape)
