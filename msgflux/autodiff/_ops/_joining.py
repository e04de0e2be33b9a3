"""Functions that join several tensors into one, or split one into several."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._families import Builtin, is_nonzero
from msgflux.autodiff._ops._elementwise import as_operand
from msgflux.autodiff._tensor import Tensor, Value, as_tensor
from msgflux.autodiff._types import Params, Rule, ShapeAndDType, Shaped, Wanted
from msgflux.errors import ArgumentError, ShapeError, UsageError


def _part(a: Value, axis: int, start: int, stop: int) -> Value:
    return a[(*(slice(None),) * axis, slice(start, stop))]


def _joined_shape(*parts: Shaped, axis: int) -> ShapeAndDType:
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ValueError(f"they must be equal except along axis {axis}")
    first, length = parts[0].shape, sum(x.shape[axis] for x in parts)
    return (*first[:axis], length, *first[axis + 1 :]), np.result_type(*(x.dtype for x in parts))


class _Concatenation(Builtin):
    def _push(
        self, tangents: Sequence[Value | None], output: Value, values: Sequence[Any], params: Params
    ) -> Any:
        pairs = zip(tangents, values, strict=True)
        return self(
            *(np.zeros(x.shape, output.dtype) if t is None else t for t, x in pairs), **params
        )

    def _pull(
        self, cotangent: Value, output: Value, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Value | None]:
        axis = params["axis"]
        edges = pairwise(accumulate((x.shape[axis] for x in values), initial=0))
        pairs = zip(edges, wanted, strict=True)
        return [_part(cotangent, axis, *edge) if want else None for edge, want in pairs]

    def _is_linear(self, values: Sequence[Any], wanted: Wanted) -> bool:
        return not any(not want and is_nonzero(x) for x, want in zip(values, wanted, strict=True))


_concatenate = _Concatenation(
    "concatenate", lambda *parts, axis: np.concatenate(parts, axis), _joined_shape
)


@implements(
    np.concatenate,
    lambda f, x: f([x(2, 3), x(1, 3), x(0, 3)]),
    lambda f, x: f((x(2, 1), [[1], [2]], x(2, 2)), axis=-1),
    lambda f, x: f([x(2, 2), x()], None, dtype=np.float64),
    lambda f, x: f(x(2, 3)),
)
def concatenate(
    arrays: Iterable[ArrayLike], /, axis: int | None = 0, *, dtype: DTypeLike | None = None
) -> Any:
    parts = [as_operand(x) for x in arrays]
    if dtype is not None:
        for part in parts:
            if not np.can_cast(part.dtype, dtype, "same_kind"):
                raise UsageError(f"Joining cannot cast {part.dtype} to {dtype}. Use astype first.")
        parts = [x.astype(dtype) for x in parts]
    if axis is None:
        parts, axis = [x.ravel() for x in parts], 0
    if not parts[0].ndim:
        raise ShapeError("Tensors with no axes cannot be concatenated. Use np.stack.")
    return _concatenate(*parts, axis=normalize_axis_index(axis, parts[0].ndim))


@implements(
    np.stack,
    lambda f, x: f([x(2, 3), x(2, 3)], axis=-1),
    lambda f, x: f((x(), 2.0, x())),
    lambda f, x: f([x(2), np.ones(2, np.float32)], 1, dtype=np.float64),
)
def stack(arrays: Iterable[ArrayLike], axis: int = 0, *, dtype: DTypeLike | None = None) -> Any:
    parts = [as_operand(x) for x in arrays]
    if len(shapes := dict.fromkeys(x.shape for x in parts)) > 1:
        raise ShapeError(f"np.stack needs one shape, not {', '.join(map(str, shapes))}.")
    return concatenate([np.expand_dims(x, axis) for x in parts], axis, dtype=dtype)


_STACKS: tuple[Sample, ...] = (
    lambda f, x: f([x(2, 3), x(2, 3)]),
    lambda f, x: f((x(2), [1.0, 2.0], x(2))),
    lambda f, x: f([x(), x(1)]),
)


@implements(np.vstack, *_STACKS)
def vstack(tup: Iterable[ArrayLike], *, dtype: DTypeLike | None = None) -> Any:
    return concatenate([np.atleast_2d(x) for x in map(as_operand, tup)], 0, dtype=dtype)


@implements(np.hstack, *_STACKS)
def hstack(tup: Iterable[ArrayLike], *, dtype: DTypeLike | None = None) -> Any:
    parts = [np.atleast_1d(x) for x in map(as_operand, tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


@implements(np.dstack, *_STACKS)
def dstack(tup: Iterable[ArrayLike]) -> Any:
    return concatenate([np.atleast_3d(x) for x in map(as_operand, tup)], 2)


@implements(np.column_stack, *_STACKS)
def column_stack(tup: Iterable[ArrayLike]) -> Any:
    return concatenate([x if x.ndim > 1 else np.atleast_2d(x).T for x in map(as_operand, tup)], 1)


@implements(np.append, lambda f, x: f(x(2, 2), x()), lambda f, x: f([[1, 2]], x(2, 2), axis=0))
def append(arr: Any, values: ArrayLike, axis: int | None = None) -> Any:
    return concatenate([arr, values], axis)


@implements(
    np.block,
    lambda f, x: f([[x(2, 2), np.zeros((2, 1))], [x(2), 1]]),
    lambda f, x: f([x(2, 2, 1), x(2, 2, 2)]),
)
def block(arrays: Any) -> Any:
    def leaves(item: Any, depth: int) -> list[tuple[Any, int]]:
        if isinstance(item, tuple) or (isinstance(item, list) and not item):
            raise ArgumentError("np.block arranges its blocks in lists, none of them empty.")
        if isinstance(item, list):
            return [leaf for inner in item for leaf in leaves(inner, depth + 1)]
        return [(as_operand(item), depth)]

    blocks, depths = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ArgumentError("np.block needs every block inside the same number of lists.")
    ndim, supply = max(depths[0], *(x.ndim for x in blocks)), iter(blocks)

    def join(item: Any, axis: int) -> Any:
        if isinstance(item, list):
            return concatenate([join(inner, axis + 1) for inner in item], axis)
        leaf = next(supply)
        return leaf.reshape((1,) * (ndim - leaf.ndim) + leaf.shape)

    return join(arrays, -depths[0])


def _split(function: Rule, ary: ArrayLike, sections: ArrayLike, axis: int) -> list[Any]:
    ary = as_tensor(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    if isinstance(sections, Tensor):  # it decides the shapes
        sections = sections.tolist()
    runs = function(np.arange(ary.shape[axis]), sections)
    return [_part(ary, axis, *((run[0], run[-1] + 1) if run.size else (0, 0))) for run in runs]


@implements(np.split, lambda f, x: f(x(4, 2), 2), lambda f, x: f(x(2, 4), [1, -1, 9], axis=-1))
def split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Tensor]:
    return _split(np.split, ary, indices_or_sections, axis)


@implements(np.array_split, lambda f, x: f(x(2, 5), 3, 1), lambda f, x: f(x(4), [3, 1]))
def array_split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Tensor]:
    return _split(np.array_split, ary, indices_or_sections, axis)


@implements(np.hsplit, lambda f, x: f(x(2, 4), 2), lambda f, x: f(x(4), [1]))
def hsplit(ary: Tensor, indices_or_sections: ArrayLike) -> list[Tensor]:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@implements(np.vsplit, lambda f, x: f(x(4, 2), 2))
def vsplit(ary: Tensor, indices_or_sections: ArrayLike) -> list[Tensor]:
    if np.ndim(ary) < 2:
        raise ShapeError(f"np.vsplit needs two axes or more, not {np.shape(ary)}. Use np.split.")
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit, lambda f, x: f(x(1, 2, 4), [3]))
def dsplit(ary: Tensor, indices_or_sections: ArrayLike) -> list[Tensor]:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack, lambda f, x: f(x(2, 3)), lambda f, x: f(x(2, 3), axis=-1))
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(np.moveaxis(x, axis, 0))
