"""Turns what users pass into tensors of the right dtype and shape."""

from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Shape, as_tensor, call_location
from msgflux.errors import ShapeError


def as_float(input: ArrayLike) -> Tensor:
    x = as_tensor(input)
    return x if x.dtype.kind == "f" else x.astype(float)


def in_dtype_of(x: Tensor, other: ArrayLike) -> Tensor:
    """A target, weight or mask, which must not widen the dtype of the result."""
    tensor = as_tensor(other)
    return tensor if tensor.dtype == x.dtype else tensor.astype(x.dtype)


def check_broadcasts(name: str, given: Shape, onto: Shape) -> None:
    """Refuse a weight or mask that does not fit, or that would enlarge the result."""
    pairs = zip(reversed(given), reversed(onto), strict=False)
    if len(given) > len(onto) or any(length not in (1, full) for length, full in pairs):
        raise ShapeError(
            f"{name} has shape {given}, which does not broadcast to {onto}{call_location()}. "
            "Counting from the last axis, each length must be equal or 1."
        )
