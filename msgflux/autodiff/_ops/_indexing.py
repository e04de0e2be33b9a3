"""Reading by index, and its transpose: adding by index.

An index is split in two. Its arrays are operands, so that they may be tensors not yet computed.
The rest is a template, in which `ARRAY` marks their places.
"""

import enum
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from msgflux.autodiff._dispatch import implements
from msgflux.autodiff._families import Linear, stand_in
from msgflux.autodiff._pending import Pending
from msgflux.autodiff._tensor import Tensor


class _Mark(enum.Enum):
    ARRAY = "array"


ARRAY = _Mark.ARRAY
Template = tuple[Any, ...]


def split_index(index: Any) -> tuple[Template, list[Any]]:
    template: list[Any] = []
    arrays: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            template.append(slice(*(n if n is None else operator.index(n) for n in bounds)))
        elif isinstance(item, Tensor | np.ndarray | list | tuple | range):
            template.append(ARRAY)
            arrays.append(_index_array(item))
        else:
            template.append(item)
    return tuple(template), arrays


def _index_array(item: Any) -> Any:
    if isinstance(item, Tensor):
        # A mask decides the result's shape, so its value is needed now.
        return item.value() if item.dtype == bool else item
    array = np.asarray(item)
    return array.astype(np.intp) if array.size == 0 and array is not item else array


def join_index(template: Template, arrays: Sequence[Any]) -> Template:
    if not arrays:
        return template
    supply = iter(arrays)
    return tuple(next(supply) if item is ARRAY else item for item in template)


def selected_shape(shape: tuple[int, ...], template: Template, arrays: Sequence[Any]) -> Any:
    known = [stand_in(a) if isinstance(a, Pending | Tensor) else a for a in arrays]
    return np.empty(shape, dtype=[])[join_index(template, known)].shape  # elements of no size


def _gather(x: Any, *arrays: Any, template: Template) -> Any:
    if template == (ARRAY,) and arrays[0].dtype.kind == "i" and x.ndim:
        return x.take(arrays[0], axis=0)
    return x[join_index(template, arrays)]


def _scatter_add(values: Any, *arrays: Any, template: Template, shape: tuple[int, ...]) -> Any:
    result = np.zeros(shape, values.dtype)
    if not arrays:
        result[template] = values
    elif template == (ARRAY,) and arrays[0].dtype.kind == "i" and len(shape) > 1:
        # add.at is fast only on a flat array.
        width = math.prod(shape[1:])
        flat = arrays[0].reshape(-1, 1).astype(np.intp) * width + np.arange(width)
        np.add.at(result.reshape(-1), flat.reshape(-1), values.reshape(-1))
    else:
        np.add.at(result, join_index(template, arrays), values)
    return result


gather: Linear = Linear(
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
def getitem(a: Any, index: Any) -> Any:
    template, arrays = split_index(index)
    return gather(a, *arrays, template=template)
