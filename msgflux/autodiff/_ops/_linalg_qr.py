"""The QR factorization. Dependent columns do not determine it, and their derivative is NaN."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from msgflux.autodiff._dispatch import implements, unsupported
from msgflux.autodiff._ops._linalg import linalg_dtype, matrix_shape
from msgflux.autodiff._ops._linalg_spectra import resolution, spaced, unknown_where
from msgflux.autodiff._primitive import Primitive
from msgflux.autodiff._tensor import Tensor, Values
from msgflux.autodiff._types import ShapeAndDType, Shaped
from msgflux.errors import UnsupportedError

_QRResult: Any = type(np.linalg.qr([[1.0]]))  # NumPy does not export it


def _qr_shape(a: Shaped) -> Sequence[ShapeAndDType]:
    *batch, m, n = matrix_shape(a)
    return [((*batch, *shape), linalg_dtype(a)) for shape in ((m, min(m, n)), (min(m, n), n))]


def _qr_jvp(primals: Values, tangents: Values, outputs: Values) -> Values:
    (change,), (q, r) = tangents, outputs
    size = q.shape[-1]
    square = r[..., :size]
    negligible = abs(square.diagonal(0, -2, -1)) <= resolution(square.mT)[..., 0, 0]
    dependent = negligible.any(-1)[..., None, None]
    square = np.where(dependent, np.eye(size, dtype=r.dtype), square)
    moved = np.linalg.solve(square.mT, change[..., :size].mT).mT
    inside = q.mT @ moved
    # Q turns by a skew matrix, which is settled by R staying zero below its diagonal.
    lower = np.tril(inside, -1)
    turn = lower - lower.mT
    dq, dr = moved + q @ (turn - inside), q.mT @ change - turn @ r
    return unknown_where(dependent, change, dq), np.triu(unknown_where(dependent, change, dr))


_qr = Primitive("qr", np.linalg.qr, shape=_qr_shape, jvp=_qr_jvp, outputs=2)


@implements(
    np.linalg.qr,
    lambda f, x: f(spaced(x, 3, 3)),
    lambda f, x: f(spaced(x, 2, 4, 2)),
    lambda f, x: f(spaced(x, 2, 4), "complete"),
    lambda f, x: f(spaced(x, 3, 2), mode="r"),
)
def qr(a: Tensor, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise unsupported(f"np.linalg.qr with mode={mode!r}")
    rows, columns = matrix_shape(a)[-2:]
    if mode == "complete" and rows > columns:
        raise UnsupportedError(
            f"np.linalg.qr with mode='complete' cannot take a tensor of shape {a.shape}, which "
            "does not determine the extra columns of Q. Use mode='reduced', or pass t.value()."
        )
    factors = _QRResult(*_qr(a))
    return factors.R if mode == "r" else factors
