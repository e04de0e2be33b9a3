"""Sums of many terms, as in the gradient of a bias.

Except along the last axis, NumPy adds one term after another, so rounding errors pile up: in
float32, a million terms are off by about one percent.
"""

import math
from typing import Any

import numpy as np

from msgflux.autodiff._types import DType

SHORT = 1024  # terms, which float32 adds with an error below 1e-4 at worst
_DOUBLE = np.dtype(np.float64)


def sum_dtype(dtype: DType, terms: int) -> DType:
    """The dtype in which so many terms add up with little error."""
    is_narrow = dtype.type is np.float16 or (dtype.type is np.float32 and terms > SHORT)
    return _DOUBLE if is_narrow else dtype


def long_sum(x: Any, axes: tuple[int, ...]) -> Any:
    """The sum of an array or a tensor along these axes, in its own dtype."""
    dtype = sum_dtype(x.dtype, math.prod([x.shape[axis] for axis in axes]))
    return x.sum(axes) if dtype is x.dtype else x.sum(axes, dtype).astype(x.dtype)
