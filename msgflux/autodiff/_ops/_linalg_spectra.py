"""Eigenvalues of symmetric matrices, singular values, and their vectors.

A vector whose value repeats is not determined by the matrix, and its derivative is NaN. The
values have rules of their own, which never divide, so their derivatives stay finite.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from msgflux.autodiff._dispatch import implements
from msgflux.autodiff._families import Constant, Linear
from msgflux.autodiff._ops._linalg import linalg_dtype, matrix_shape, mirrored, square_shape
from msgflux.autodiff._primitive import Primitive
from msgflux.autodiff._tensor import Tensor, Value, Values
from msgflux.autodiff._types import Array, Rule, Shape, ShapeAndDType, Shaped
from msgflux.errors import ArgumentError

# NumPy does not export the types of its results.
_EighResult: Any = type(np.linalg.eigh([[1.0]]))
_SVDResult: Any = type(np.linalg.svd([[1.0]]))


def _rounding_error(values: Array) -> Any:
    # LAPACK works in float64 whatever the dtype, so only that part grows with the size.
    relative = 16 * np.finfo(values.dtype).eps + 4 * values.shape[-1] * np.finfo(np.float64).eps
    return float(relative) * abs(values).max(-1, keepdims=True, initial=0)[..., None]


resolution = Constant(
    "resolution", _rounding_error, lambda values: ((*values.shape[:-1], 1, 1), values.dtype)
)


def _reciprocal(divisors: Value, values: Value) -> Value:
    """NaN for a divisor that is only rounding error, which would give a finite, wrong result."""
    return 1 / np.where(abs(divisors) > resolution(values), divisors, np.nan)


def _pair_reciprocals(values: Value, combine: Rule) -> Value:
    """The reciprocal of the sum or difference of each two values, and zero on the diagonal."""
    pairs = combine(values[..., None, :], values[..., :, None])
    return np.where(np.eye(values.shape[-1], dtype=bool), 0, _reciprocal(pairs, values))


def _values_change(left: Value, change: Value, right: Value) -> Value:
    return (left * (change @ right)).sum(-2)


def _eigh_shape(a: Shaped, UPLO: str) -> Sequence[ShapeAndDType]:
    return (square_shape(a)[:-1], linalg_dtype(a)), (a.shape, linalg_dtype(a))


def _eigenvalues_jvp(primals: Values, tangents: Values, outputs: Values, *, UPLO: str) -> Value:
    return _values_change(outputs[1], mirrored(tangents[0], UPLO == "U"), outputs[1])


def _eigenvectors_jvp(primals: Values, tangents: Values, outputs: Values, *, UPLO: str) -> Value:
    values, vectors = outputs
    rotated = vectors.mT @ mirrored(tangents[0], UPLO == "U") @ vectors
    return vectors @ (rotated * _pair_reciprocals(values, np.subtract))


_eigh = Primitive(
    "eigh", np.linalg.eigh, shape=_eigh_shape, jvp=[_eigenvalues_jvp, _eigenvectors_jvp], outputs=2
)
_eigvalsh = Primitive(
    "eigvalsh",
    np.linalg.eigvalsh,
    shape=lambda a, UPLO: _eigh_shape(a, UPLO)[0],
    jvp=lambda primals, tangents, values, UPLO: _eigenvalues_jvp(
        primals, tangents, _eigh(*primals, UPLO=UPLO), UPLO=UPLO
    ),
)


def _triangle(UPLO: str) -> str:
    if UPLO not in ("L", "U", "l", "u"):
        raise ArgumentError(f"UPLO names the triangle to read, 'L' or 'U', not {UPLO!r}.")
    return UPLO.upper()


def spaced(x: Rule, *shape: int) -> Any:
    """A sample whose eigenvalues and singular values are well apart, and away from zero."""
    diagonal = np.diag([1, -2, 3, -4]).astype(np.float32)[: shape[-2], : shape[-1]]
    return x(*shape, low=-0.2, high=0.2) + diagonal


_SYMMETRIC = (lambda f, x: f(spaced(x, 3, 3)), lambda f, x: f(spaced(x, 2, 2, 2), "U"))


@implements(np.linalg.eigh, *_SYMMETRIC)
def eigh(a: Tensor, UPLO: str = "L") -> Any:
    return _EighResult(*_eigh(a, UPLO=_triangle(UPLO)))


@implements(np.linalg.eigvalsh, *_SYMMETRIC)
def eigvalsh(a: Tensor, UPLO: str = "L") -> Any:
    return _eigvalsh(a, UPLO=_triangle(UPLO))


def _fill_unknown(x: Array, shape: Shape) -> Array:
    flags = np.where(x.any((-2, -1), keepdims=True), np.nan, 0).astype(x.dtype)
    return np.broadcast_to(flags, shape)


# A linear map between matrices whose coefficients are finite but unknown: only zero gives a number.
_unknown: Linear = Linear(
    "unknown_derivative",
    _fill_unknown,
    lambda x, shape: (shape, x.dtype),
    lambda g, x, shape: _unknown(g, shape=x.shape),
)


def unknown_where(mask: Value, cause: Value, change: Value) -> Value:
    """`change`, but NaN for each matrix that is marked, unless its tangent `cause` is zero."""
    return np.where(mask, _unknown(cause, shape=change.shape), change)


def _svd_shape(a: Shaped, full_matrices: bool) -> Sequence[ShapeAndDType]:
    *batch, m, n = matrix_shape(a)
    k = min(m, n)
    u, vh = ((m, m), (n, n)) if full_matrices else ((m, k), (k, n))
    return [((*batch, *shape), linalg_dtype(a)) for shape in (u, (k,), vh)]


def _left_vectors_change(change: Value, full_u: Value, s: Value, full_vh: Value) -> Value:
    k = s.shape[-1]
    u, vh = full_u[..., :k], full_vh[..., :k, :]
    moved = change @ vh.mT
    inside = u.mT @ moved
    rotation = (inside + inside.mT) * _pair_reciprocals(s, np.subtract)
    rotation = rotation + (inside - inside.mT) * _pair_reciprocals(s, np.add)
    du = u @ (rotation / 2)
    if u.shape[-2] == k:
        return du
    outside = (moved - u @ inside) * _reciprocal(s[..., None, :], s)
    extra = full_u[..., k:]
    if extra.shape[-1] == 0:
        return du + outside
    if extra.shape[-1] == 1:  # it only has to stay at right angles to the rest
        return np.concatenate([du + outside, -(u @ (outside.mT @ extra))], axis=-1)
    # Any rotation of these columns would do, and the matrix does not say which LAPACK picks.
    return np.concatenate([du + outside, _unknown(change, shape=extra.shape)], axis=-1)


def _u_jvp(primals: Values, tangents: Values, outputs: Values, **_: object) -> Value:
    return _left_vectors_change(tangents[0], *outputs)


def _s_jvp(primals: Values, tangents: Values, outputs: Values, **_: object) -> Value:
    u, s, vh = outputs
    return _values_change(u[..., : s.shape[-1]], tangents[0], vh[..., : s.shape[-1], :].mT)


def _vh_jvp(primals: Values, tangents: Values, outputs: Values, **_: object) -> Value:
    u, s, vh = outputs
    return _left_vectors_change(tangents[0].mT, vh.mT, s, u.mT).mT


_svd = Primitive("svd", np.linalg.svd, shape=_svd_shape, jvp=[_u_jvp, _s_jvp, _vh_jvp], outputs=3)
_svdvals = Primitive(
    "svdvals",
    np.linalg.svdvals,
    shape=lambda a: _svd_shape(a, False)[1],
    jvp=lambda primals, tangents, s: _s_jvp(primals, tangents, _svd(*primals, full_matrices=False)),
)


def _hermitian_svd(a: Any, compute_uv: bool) -> Any:
    if not compute_uv:
        return np.sort(abs(eigvalsh(a)))[..., ::-1]
    values, vectors = eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    # Not abs(), whose slope of zero at zero would break the product of the three factors.
    negative = values < 0
    s, v = np.where(negative, -values, values), np.where(negative[..., None, :], -u, u)
    return _SVDResult(u, s, v.mT)


@implements(
    np.linalg.svd,
    lambda f, x: f(spaced(x, 3, 3)),
    lambda f, x: f(spaced(x, 2, 3)),
    lambda f, x: f(spaced(x, 4, 2)).U[:, :2],
    lambda f, x: f(spaced(x, 2, 4, 2), full_matrices=False),
    lambda f, x: f(spaced(x, 2, 4), compute_uv=False),
    lambda f, x: f(spaced(x, 3, 3), hermitian=True),
    lambda f, x: f(spaced(x, 2, 2, 2), compute_uv=False, hermitian=True),
)
def svd(
    a: Tensor, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return _hermitian_svd(a, compute_uv)
    return _SVDResult(*_svd(a, full_matrices=bool(full_matrices))) if compute_uv else _svdvals(a)


@implements(np.linalg.svdvals, lambda f, x: f(spaced(x, 2, 3, 2)))
def svdvals(x: Tensor, /) -> Any:
    return _svdvals(x)
