"""The pseudo-inverse, and least squares.

The rules hold the rank fixed. That is exact where the singular values that are cut off are zero.
Where a cutoff drops larger ones, the derivative in the matrix is NaN.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff._dispatch import implements, unsupported
from msgflux.autodiff._families import Constant, Elementwise
from msgflux.autodiff._ops._elementwise import cast, same
from msgflux.autodiff._ops._linalg import linalg_dtype, matrix_shape, mirrored
from msgflux.autodiff._ops._linalg_spectra import resolution, spaced, unknown_where
from msgflux.autodiff._pending import is_placeholder
from msgflux.autodiff._primitive import Primitive
from msgflux.autodiff._tensor import Tensor, Value, Values, as_tensor
from msgflux.autodiff._tensor_base import data_of
from msgflux.autodiff._types import Array, ShapeAndDType, Shaped
from msgflux.errors import ArgumentError, UnsupportedError

_UNSET: Any = object()
_EPS = float(np.finfo(np.float64).eps)


def _drops_more_than_noise(a: Array, rcond: float) -> Any:
    values = np.linalg.svdvals(a)
    row = values[..., None, :]
    dropped = row <= rcond * row[..., :1].astype(np.float64)
    return (dropped & (row > resolution(values))).any(-1, keepdims=True)


_is_truncated = Constant(
    "is_truncated", _drops_more_than_noise, lambda a, rcond: ((*a.shape[:-2], 1, 1), bool)
)


def _inverse_change(a: Value, change: Value, inverse: Value) -> Value:
    if a.shape[-2] < a.shape[-1]:  # so that each square product below is the smaller one
        return _inverse_change(a.mT, change.mT, inverse.mT).mT
    moved = inverse @ change
    off_columns = change.mT - (change.mT @ a) @ inverse
    off_rows = moved.mT - (inverse @ a) @ moved.mT
    return (off_rows - moved) @ inverse + (inverse @ inverse.mT) @ off_columns


def _pinv_jvp(primals: Values, tangents: Values, inverse: Value, *, rcond: float) -> Value:
    change = _inverse_change(primals[0], tangents[0], inverse)
    return unknown_where(_is_truncated(primals[0], rcond=rcond), tangents[0], change)


def _pinv_shape(a: Shaped, rcond: float) -> ShapeAndDType:
    *batch, rows, columns = matrix_shape(a)
    return (*batch, columns, rows), a.dtype


_pinv = Primitive("pinv", np.linalg.pinv, shape=_pinv_shape, jvp=_pinv_jvp)


def _cutoff(value: Any) -> float:
    if np.ndim(value):
        raise unsupported("A cutoff for singular values that is not one number")
    return float(value)


@implements(
    np.linalg.pinv,
    lambda f, x: f(spaced(x, 3, 3)),
    lambda f, x: f(spaced(x, 2, 4, 2), 1e-3),
    lambda f, x: f(spaced(x, 2, 3), rtol=None),
    lambda f, x: f(spaced(x, 3, 3), hermitian=True),
    lambda f, x: f(x(3, 1, low=1) * x(2, low=1), rtol=1e-4),
)
def pinv(
    a: Tensor, rcond: float | None = None, hermitian: bool = False, *, rtol: float | None = _UNSET
) -> Any:
    a, longer = cast(a, linalg_dtype(a)), max(matrix_shape(a)[-2:])
    if rtol is not _UNSET:
        if rcond is not None:
            raise ArgumentError("rcond and rtol are two names for one option. Give only one.")
        rcond = longer * float(np.finfo(a.dtype).eps) if rtol is None else rtol
    cutoff = 1e-15 if rcond is None else _cutoff(rcond)
    return _pinv(mirrored(a, upper=False) if hermitian else a, rcond=cutoff)


def _lstsq_shape(a: Shaped, b: Shaped, rcond: float) -> Sequence[ShapeAndDType]:
    return ((a.shape[1], b.shape[1]), a.dtype), ((), np.int32)


def _solution_jvp(primals: Values, tangents: Values, outputs: Values, *, rcond: float) -> Value:
    (a, b), (da, db), rank = primals, tangents, outputs[1]
    inverse = _pinv(a, rcond=rcond)
    change = _pinv_jvp([a], [da], inverse, rcond=rcond) @ b + inverse @ db
    # A singular value right at the cutoff may count for one of LAPACK's routines and not the other.
    disputed = abs((inverse * a.T).sum() - rank) > 0.5
    return unknown_where(disputed, change, change)


_lstsq = Primitive(
    "lstsq",
    lambda a, b, rcond: np.linalg.lstsq(a, b, rcond)[::2],
    shape=_lstsq_shape,
    jvp=[_solution_jvp, lambda *_, rcond: 0],
    outputs=2,
)


def _require_full_rank(result: Array, rank: Array, columns: int) -> Array:
    if np.any(rank < columns):
        raise UnsupportedError(
            "np.linalg.lstsq got dependent columns, for which its residuals have another shape "
            "than in the compiled or traced code. Write np.linalg.pinv(a) @ b instead."
        )
    return result


_if_full_rank = Elementwise("if_full_rank", _require_full_rank, same, None)


@implements(
    np.linalg.lstsq,
    lambda f, x: f(spaced(x, 4, 2), x(4)),
    lambda f, x: f(spaced(x, 4, 3), x(4, 2), rcond=1e-3),
    lambda f, x: f(spaced(x, 2, 3), x(2), -1),
    lambda f, x: f(x(3, 1, low=1) * x(3, low=1), x(3), 1e-4)[0],
)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> Any:
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"np.linalg.lstsq cannot take shapes {a.shape} and {b.shape}. Give one matrix, and a "
            "vector or a matrix with as many rows."
        )
    (rows, columns), dtype = a.shape, linalg_dtype(a, b)
    cutoff = _EPS * max(rows, columns) if rcond is None else _cutoff(rcond)
    a, targets = cast(a, dtype), cast(b[:, None] if b.ndim == 1 else b, dtype)
    x, rank = _lstsq(a, targets, rcond=cutoff if 0 < cutoff < 1 else _EPS / 2)  # as in LAPACK
    values = np.linalg.svdvals(a)
    # The rank decides the shape of the residuals. A trace takes it to be full, and checks later.
    is_assumed = rows > columns and is_placeholder(data_of(rank))
    if is_assumed:
        x, rank, values = (_if_full_rank(one, rank, columns=columns) for one in (x, rank, values))
    has_residuals = is_assumed or (rows > columns and rank.item() == columns)
    residuals = np.square(targets - a @ x).sum(0) if has_residuals else Tensor(np.empty(0, dtype))
    return x.ravel() if b.ndim == 1 else x, residuals, rank, values
