"""Matrix and tensor products."""

from typing import Any

import numpy as np

from msgflux.autodiff._dispatch import implements
from msgflux.autodiff._families import Multilinear, dtype_of, shape_of


def _matmul_shape(a: Any, b: Any) -> Any:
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


implements(
    np.matmul,
    lambda f, x: f(x(2, 3), x(3, 4)),
    lambda f, x: f(x(3), x(3)),
    lambda f, x: f(x(3), x(2, 3, 4)),
    lambda f, x: f(x(2, 2, 3), x(3)),
    lambda f, x: f(x(2, 1, 2, 3), x(3, 3, 2)),
)(Multilinear("matmul", np.matmul, _matmul_shape, _matmul_transpose))
