"""Matrix and tensor products."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff._dispatch import implements, unsupported
from msgflux.autodiff._families import Multilinear, dtype_of, shape_of
from msgflux.autodiff._ops._elementwise import as_operand
from msgflux.autodiff._tensor import Tensor, Value
from msgflux.autodiff._types import Axes, ShapeAndDType, Shaped
from msgflux.errors import ShapeError


def _mismatch(name: str, a: Shaped, b: Shaped, reason: str) -> ShapeError:
    return ShapeError(f"{name} cannot take shapes {a.shape}, {b.shape}: {reason}.")


def _matmul_shape(a: Shaped | float, b: Shaped | float) -> ShapeAndDType:
    left, right = shape_of(a), shape_of(b)
    if not left or not right:
        raise ValueError("each operand needs at least one axis; use * for a number")
    if left[-1] != right[-2:][0]:
        raise ValueError(f"the inner lengths {left[-1]} and {right[-2:][0]} differ")
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    columns = right[-1:] if len(right) > 1 else ()
    return (*batch, *left[-2:-1], *columns), np.result_type(dtype_of(a), dtype_of(b))


def _matmul_transpose(index: int, g: Any, a: Any, b: Any) -> Any:
    # A vector counts as one row on the left, and as one column on the right.
    if b.ndim == 1:
        g = g[..., None]
    if a.ndim == 1:
        g = g[..., None, :]
    if index == 0:
        return g @ (b[None, :] if b.ndim == 1 else b.mT)
    part = (a[:, None] if a.ndim == 1 else a.mT) @ g
    return part[..., 0] if b.ndim == 1 else part


_matmul = Multilinear("matmul", np.matmul, _matmul_shape, _matmul_transpose)
implements(
    np.matmul,
    lambda f, x: f(x(2, 3), x(3, 4)),
    lambda f, x: f(x(3), x(3)),
    lambda f, x: f(x(3), x(2, 3, 4)),
    lambda f, x: f(x(2, 2, 3), x(3)),
    lambda f, x: f(x(2, 1, 2, 3), x(3, 3, 2)),
)(_matmul)


@implements(np.linalg.matmul, lambda f, x: f(x(2, 3), x(3)))
def _linalg_matmul(x1: ArrayLike, x2: ArrayLike, /) -> Any:
    return _matmul(x1, x2)


def _contract(name: str, a: Value, b: Value, a_axes: Axes, b_axes: Axes) -> Value:
    """Sum products over pairs of axes, as one matrix product."""
    a_axes, b_axes = normalize_axis_tuple(a_axes, a.ndim), normalize_axis_tuple(b_axes, b.ndim)
    left, right = [a.shape[axis] for axis in a_axes], [b.shape[axis] for axis in b_axes]
    if left != right:
        raise _mismatch(name, a, b, f"the summed lengths {left} and {right} differ")
    a_free = [axis for axis in range(a.ndim) if axis not in a_axes]
    b_free = [axis for axis in range(b.ndim) if axis not in b_axes]
    rows, columns = [a.shape[axis] for axis in a_free], [b.shape[axis] for axis in b_free]
    a = a.transpose([*a_free, *a_axes]).reshape(math.prod(rows), math.prod(left))
    b = b.transpose([*b_axes, *b_free]).reshape(math.prod(right), math.prod(columns))
    return (a @ b).reshape([*rows, *columns])


@implements(
    np.tensordot,
    lambda f, x: f(x(2, 3, 2), x(3, 2)),
    lambda f, x: f(x(2), x(3), 0),
    lambda f, x: f(x(2, 3), x(2, 2), axes=(0, -1)),
    lambda f, x: f(x(2, 3, 4), x(4, 1, 2), axes=([-1, 0], [0, 2])),
)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Value:
    a_axes, b_axes = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return _contract("tensordot", as_operand(a), as_operand(b), a_axes, b_axes)


@implements(np.linalg.tensordot, lambda f, x: f(x(2, 3), x(3, 2), axes=1))
def _linalg_tensordot(x1: ArrayLike, x2: ArrayLike, /, *, axes: Any = 2) -> Value:
    return tensordot(x1, x2, axes)


@implements(
    np.dot,
    lambda f, x: f(x(3), x(3)),
    lambda f, x: f(x(2, 3), x(3, 2)),
    lambda f, x: f(x(2, 2, 3), x(2, 3, 1)),
    lambda f, x: f(x(), x(2, 3)),
)
def dot(a: ArrayLike, b: ArrayLike) -> Any:
    a, b = as_operand(a), as_operand(b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else _contract("dot", a, b, -1, -2)


@implements(
    np.inner,
    lambda f, x: f(x(3), x(3)),
    lambda f, x: f(x(2, 3), x(2, 1, 3)),
    lambda f, x: f(x(2), x()),
)
def inner(a: ArrayLike, b: ArrayLike, /) -> Value:
    a, b = as_operand(a), as_operand(b)
    return _contract("inner", a, b, -1, -1) if a.ndim and b.ndim else a * b


@implements(np.vdot, lambda f, x: f(x(2, 3), x(3, 2)))
def vdot(a: ArrayLike, b: ArrayLike, /) -> Any:
    return as_operand(a).ravel() @ as_operand(b).ravel()


@implements(np.linalg.vecdot, lambda f, x: f(x(3, 2), x(3), axis=0))
@implements(
    np.vecdot,
    lambda f, x: f(x(3), x(3)),
    lambda f, x: f(x(2, 1, 3), x(2, 3)),
    lambda f, x: f(x(3, 2), x(3, 2), axis=0),
)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    a, b = np.moveaxis(as_operand(x1), axis, -1), np.moveaxis(as_operand(x2), axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise _mismatch("vecdot", as_operand(x1), as_operand(x2), "the vectors differ in length")
    return (a[..., None, :] @ b[..., None])[..., 0, 0]


@implements(np.outer, lambda f, x: f(x(2), x(3)), lambda f, x: f(x(2, 2), x()))
def outer(a: ArrayLike, b: ArrayLike) -> Any:
    a, b = as_operand(a), as_operand(b)
    return a.reshape(a.size, 1) * b.reshape(1, b.size)


@implements(np.linalg.outer, lambda f, x: f(x(2), x(3)))
def _linalg_outer(x1: ArrayLike, x2: ArrayLike, /) -> Any:
    a, b = as_operand(x1), as_operand(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise _mismatch("linalg.outer", a, b, "it takes vectors, whereas np.outer flattens")
    return outer(a, b)


@implements(
    np.kron,
    lambda f, x: f(x(2, 3), x(2, 2)),
    lambda f, x: f(x(2), x(2, 1, 3)),
    lambda f, x: f(x(2, 2), x()),
)
def kron(a: ArrayLike, b: ArrayLike) -> Any:
    a, b = as_operand(a), as_operand(b)
    left, right = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    a = a.reshape([length for n in left for length in (n, 1)])
    b = b.reshape([length for n in right for length in (1, n)])
    return (a * b).reshape(list(map(operator.mul, left, right)))


@implements(
    np.cross,
    lambda f, x: f(x(3), x(2, 3)),
    lambda f, x: f(x(3, 2), x(3, 2), axis=0),
    lambda f, x: f(x(3, 2), x(2, 3), axisa=0, axisc=0),
)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_operand(a), as_operand(b)
    u, v = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if not {u.shape[-1], v.shape[-1]} <= {2, 3}:
        raise _mismatch("cross", a, b, "its vectors must have length 3")
    if 2 in (u.shape[-1], v.shape[-1]):
        raise unsupported("np.cross of vectors of length 2, which NumPy has deprecated,")
    after, before = [1, 2, 0], [2, 0, 1]
    product = u[..., after] * v[..., before] - u[..., before] * v[..., after]
    return np.moveaxis(product, -1, axisc)


@implements(
    np.linalg.cross, lambda f, x: f(x(3), x(2, 3)), lambda f, x: f(x(3, 2), x(3, 1), axis=0)
)
def _linalg_cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Any:
    a, b = as_operand(x1), as_operand(x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise _mismatch("linalg.cross", a, b, "its vectors must have length 3")
    return cross(a, b, axis=axis)


@implements(
    np.trace,
    lambda f, x: f(x(3, 3)),
    lambda f, x: f(x(2, 3, 2), 1),
    lambda f, x: f(x(3, 2, 3), offset=-1, axis1=-1, axis2=0),
)
def trace(
    a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.linalg.trace, lambda f, x: f(x(2, 3, 3), offset=1))
def _linalg_trace(x: Tensor, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Any:
    return trace(x, offset, -2, -1, dtype)
