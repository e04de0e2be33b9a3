"""Linear systems, determinants, powers and the Cholesky factor, of matrices in the last axes."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff._dispatch import implements
from msgflux.autodiff._ops._elementwise import as_operand
from msgflux.autodiff._primitive import Primitive
from msgflux.autodiff._tensor import Tensor, Value, Values
from msgflux.autodiff._types import Array, DType, Rule, Shape, ShapeAndDType, Shaped
from msgflux.errors import UnsupportedError

# NumPy does not export the types of its results.
_SlogdetResult: Any = type(np.linalg.slogdet([[1.0]]))


def linalg_dtype(*operands: Shaped) -> DType:
    for x in operands:
        if x.dtype.kind == "f" and x.dtype.type not in (np.float32, np.float64):
            raise UnsupportedError(f"np.linalg cannot take {x.dtype}. Use float32 or float64.")
    single = all(x.dtype.type is np.float32 for x in operands)
    return np.dtype(np.float32 if single else np.float64)


def matrix_shape(a: Shaped) -> Shape:
    if a.ndim < 2:
        raise np.linalg.LinAlgError(
            f"A matrix needs at least two axes, but the shape is {a.shape}."
        )
    return a.shape


def square_shape(a: Shaped) -> Shape:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(
            f"The last two axes must form a square matrix, but the shape is {a.shape}."
        )
    return a.shape


def mirrored(a: Value, upper: bool) -> Value:
    """The symmetric matrix that a function sees when it reads one triangle."""
    lower = np.tri(square_shape(a)[-1], dtype=bool)
    return np.where(lower.T if upper else lower, a, a.mT)


def _same_shape(a: Shaped, *_: object, **__: object) -> ShapeAndDType:
    return square_shape(a), linalg_dtype(a)


def _one_number(a: Shaped) -> ShapeAndDType:
    return square_shape(a)[:-2], linalg_dtype(a)


def _invertible(x: Rule, *shape: int) -> Any:
    """A sample whose diagonal dominates, so that either triangle is also positive definite."""
    return x(*shape, low=-0.5, high=0.5) + 2 * np.eye(shape[-1], dtype=np.float32)


def _solve_shape(a: Shaped, b: Shaped) -> ShapeAndDType:
    if b.shape[-2:-1] != square_shape(a)[-1:]:
        raise ValueError(f"the right side must be one vector, or matrices, of {a.shape[-1]} rows")
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), linalg_dtype(a, b)


def _solve_jvp(primals: Values, tangents: Values, solution: Value) -> Any:
    da, db = tangents
    return _solve(primals[0], db - da @ solution)


def _solve_transpose(cotangent: Value, operands: Values, linear: Sequence[bool]) -> Any:
    return None, _solve(operands[0].mT, cotangent)


_solve = Primitive(
    "solve", np.linalg.solve, shape=_solve_shape, jvp=_solve_jvp, transpose=_solve_transpose
)


@implements(
    np.linalg.solve,
    lambda f, x: f(_invertible(x, 3, 3), x(3)),
    lambda f, x: f(_invertible(x, 2, 2, 2), x(2)),
    lambda f, x: f(_invertible(x, 2, 1, 2, 2), x(3, 2, 1)),
    lambda f, x: f(_invertible(x, 2, 2), x(2, 2, 3)),
)
def solve(a: ArrayLike, b: ArrayLike) -> Any:
    a, b = as_operand(a), as_operand(b)
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


_inv = Primitive(
    "inv",
    np.linalg.inv,
    shape=_same_shape,
    jvp=lambda primals, tangents, inverse: -(inverse @ tangents[0] @ inverse),
)


@implements(
    np.linalg.inv, lambda f, x: f(_invertible(x, 3, 3)), lambda f, x: f(_invertible(x, 2, 2, 2))
)
def inv(a: Tensor) -> Any:
    return _inv(a)


def _sum_of_others(logs: Array) -> Any:
    """Along the last axis, and without subtracting, since some may be -inf."""
    return np.where(np.eye(logs.shape[-1], dtype=bool), 0, logs[..., None, :]).sum(-1)


def _cofactor_matrix(a: Array) -> Array:
    """`det(a) * inv(a).mT`, but from an SVD, so that it holds for singular matrices too."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    a = np.where(finite, a, 0)
    # An SVD is accurate only relative to the largest element, so even out rows and columns.
    rows = abs(a).max(-1, initial=0)
    a = a / np.where(rows, rows, 1)[..., :, None]
    columns = abs(a).max(-2, initial=0)
    u, s, vh = np.linalg.svd(a / np.where(columns, columns, 1)[..., None, :])
    with np.errstate(divide="ignore"):  # logarithms, as a partial product may overflow
        rows, columns, s = (_sum_of_others(np.log(x)) for x in (rows, columns, s))
    largest = s.max(-1, keepdims=True, initial=np.finfo(s.dtype).min)
    core = (u * np.exp(s - largest)[..., None, :]) @ vh
    scale = np.exp((rows + largest)[..., :, None] + columns[..., None, :])
    sign = np.sign(np.linalg.det(u @ vh))[..., None, None]
    return np.where(finite, sign * scale * core, np.nan)


def _cofactor_derivative(a: Array, *directions: Array) -> Array:
    """The cofactor matrix, differentiated once along each direction.

    A determinant is linear in each row, so its derivative is a sum of determinants in which one
    row has been replaced by the direction's. The replaced row no longer varies.
    """
    if not directions:
        return _cofactor_matrix(a)
    first, *rest = directions
    result = np.zeros_like(a)
    for row in np.eye(a.shape[-1], dtype=bool)[..., None]:
        others = (np.where(row, 0, direction) for direction in rest)
        result += np.where(row, 0, _cofactor_derivative(np.where(row, first, a), *others))
    return result


def _cofactors_forward(*operands: Array) -> Array:
    result = _cofactor_derivative(*(x.astype(np.float64) for x in operands))
    return result.astype(linalg_dtype(operands[0]))


def _cofactors_jvp(primals: Values, tangents: Values, output: Value) -> Any:
    change = _cofactors(*primals, tangents[0])
    for index in range(1, len(primals)):
        change = change + _cofactors(*primals[:index], tangents[index], *primals[index + 1 :])
    return change


def _cofactors_transpose(
    cotangent: Value, operands: Sequence[Shaped], linear: Sequence[bool]
) -> Sequence[Value | None]:
    # Mixed derivatives commute, so the cotangent takes the place of the direction.
    return [
        _cofactors(*operands[:index], cotangent, *operands[index + 1 :]) if wanted else None
        for index, wanted in enumerate(linear)
    ]


_cofactors = Primitive(
    "cofactors",
    _cofactors_forward,
    shape=_same_shape,
    jvp=_cofactors_jvp,
    transpose=_cofactors_transpose,
)
_det = Primitive(
    "det",
    np.linalg.det,
    shape=_one_number,
    jvp=lambda primals, tangents, out: (_cofactors(primals[0]) * tangents[0]).sum((-2, -1)),
)


@implements(
    np.linalg.det,
    lambda f, x: f(x(3, 3)),
    lambda f, x: f(x(2, 2, 2)),
    lambda f, x: f(x(1, 1)),
)
def det(a: Tensor) -> Any:
    return _det(a)


def _slogdet_jvp(primals: Values, tangents: Values, outputs: Values) -> Values:
    return np.zeros(outputs[0].shape), (_inv(primals[0]).mT * tangents[0]).sum((-2, -1))


_slogdet = Primitive(
    "slogdet", np.linalg.slogdet, shape=lambda a: [_one_number(a)] * 2, jvp=_slogdet_jvp, outputs=2
)


@implements(
    np.linalg.slogdet,
    lambda f, x: f(-_invertible(x, 3, 3)),
    lambda f, x: f(_invertible(x, 2, 2, 2)),
)
def slogdet(a: Tensor) -> Any:
    sign, logarithm = _slogdet(a)
    return _SlogdetResult(sign.detach(), logarithm)


def _cholesky_jvp(primals: Values, tangents: Values, factor: Value, *, upper: bool) -> Any:
    lower = factor.mT if upper else factor
    size = lower.shape[-1]
    whitened = _solve(lower, _solve(lower, mirrored(tangents[0], upper)).mT)
    change = lower @ (whitened * (np.tri(size) - np.eye(size) / 2).astype(lower.dtype))
    return change.mT if upper else change


_cholesky = Primitive("cholesky", np.linalg.cholesky, shape=_same_shape, jvp=_cholesky_jvp)


@implements(
    np.linalg.cholesky,
    lambda f, x: f(_invertible(x, 3, 3)),
    lambda f, x: f(_invertible(x, 2, 2, 2), upper=True),
)
def cholesky(a: Tensor, /, *, upper: bool = False) -> Any:
    return _cholesky(a, upper=bool(upper))


@implements(
    np.linalg.matrix_power,
    lambda f, x: f(x(2, 2), 0),
    lambda f, x: f(x(2, 2), 1),
    lambda f, x: f(x(2, 3, 3, low=-1, high=1), 6),
    lambda f, x: f(_invertible(x, 3, 3), -3),
    lambda f, x: f((x(2, 2) * 3).astype(int), 2),
)
def matrix_power(a: Tensor, n: int) -> Tensor:
    size, n = square_shape(a)[-1], operator.index(n)
    if n == 0:
        return Tensor(np.broadcast_to(np.eye(size, dtype=a.dtype), a.shape))
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result
