"""Indices that users give to layers and losses. NumPy would let a negative one wrap around."""

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array, Constant, Value
from msgflux.errors import OutOfRangeError, UsageError


def _within(indices: Array, size: int, what: str, allowed: int | None) -> Array:
    native = indices.astype(np.intp, copy=False)
    # Read without its sign, a negative index is huge, so one pass checks both ends.
    unsigned = native.view(np.uintp)
    if native.size and unsigned.item(unsigned.argmax()) >= size:  # `max` takes longer to start
        bad = indices[((indices < 0) | (indices >= size)) & (indices != allowed)]
        if bad.size:
            raise OutOfRangeError(f"{what} {bad.flat[0]} is outside the range 0 to {size - 1}.")
    return native


# An operation, so that the check also runs on indices that are computed later.
_checked = Constant("check_indices", _within, lambda indices, **_: (indices.shape, np.intp))


def indices_below(size: int, given: ArrayLike, what: str, *, allowed: int | None = None) -> Value:
    """`given` as integers from 0 to `size - 1`, or equal to `allowed`."""
    indices = given if isinstance(given, Tensor) else np.asarray(given)
    if indices.dtype.kind not in "iu" and indices.size:
        raise UsageError(f"{what} must be an integer, but has dtype {indices.dtype}.")
    if type(indices) is np.ndarray:
        return _within(indices, size, what, allowed)
    return _checked(indices, size=size, what=what, allowed=allowed)
