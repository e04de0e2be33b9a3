"""How variables vary together."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._ops._elementwise import cast, with_value
from msgflux.autodiff._tensor import Tensor, as_tensor
from msgflux.errors import ArgumentError, ShapeError

_VARIABLES: tuple[Sample, ...] = (
    lambda f, x: f(x(3, 5)),
    lambda f, x: f(x(4)),
    lambda f, x: f(x(4), x(4)),
    lambda f, x: f(x(5, 2), x(5), rowvar=False),
    lambda f, x: f(x(2, 4), [1, 0, 2, 5], dtype=np.float64),
)


def _in_rows(x: Tensor, rowvar: bool) -> Any:
    if x.ndim > 2:
        raise ShapeError(f"Give the variables as a vector or a matrix, not in shape {x.shape}.")
    return np.atleast_2d(x if rowvar else x.T)


@implements(np.cov, *_VARIABLES, lambda f, x: f(x(2, 4), bias=True), lambda f, x: f(x(4), ddof=2))
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Any:
    if ddof is None:
        ddof = 0 if bias else 1
    if ddof != int(ddof):
        raise ArgumentError(f"ddof must be a whole number, not {ddof!r}.")
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise ArgumentError(f"A covariance needs a float dtype, not {np.dtype(dtype)}.")
    given = [_in_rows(as_tensor(one), rowvar) for one in (m, y) if one is not None]
    if dtype is None:
        dtype = np.result_type(*given, np.float64)
    rows = np.concatenate([cast(one, dtype) for one in given])
    centered = rows - rows.mean(axis=1, keepdims=True)
    return (centered @ centered.T / max(rows.shape[1] - int(ddof), 0)).squeeze()


@implements(np.corrcoef, *_VARIABLES)
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Any:
    products = cov(x, y, rowvar, dtype=dtype)
    if not products.ndim:
        return products / products
    spreads = np.sqrt(products.diagonal())
    ratios = products / spreads[:, None] / spreads
    return with_value(ratios, np.clip(ratios, -1, 1))  # only rounding takes one beyond
