"""Layer normalization."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array, Fused, call_location
from msgflux.basics.internal import count, number
from msgflux.errors import ArgumentError, ShapeError
from msgflux.nn._parameter import Parameter
from msgflux.nn.functional._operands import as_float
from msgflux.nn.layers._base import Layer


def _root_mean_square(x: Array, eps: float) -> Any:
    with np.errstate(over="ignore"):
        root = np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + eps)
    overflowed = np.isinf(root[..., 0])
    if overflowed.any():  # hypot is slow, but squares nothing
        rows = x[overflowed] / math.sqrt(x.shape[-1])
        root[overflowed] = np.hypot.reduce(rows, axis=-1, keepdims=True, initial=math.sqrt(eps))
    return root


_deviation = Fused(
    "deviation",
    _root_mean_square,
    lambda x, eps: ((*x.shape[:-1], 1), x.dtype),
    lambda dx, out, x, eps: (dx * (x / out)).mean(axis=-1, keepdims=True),
    lambda g, out, x, eps: g / x.shape[-1] * (x / out),
)


class LayerNorm(Layer):
    """Gives the last axes a mean of 0 and a variance of 1, then scales and shifts them.

    Args:
        normalized_shape: The length of the last axis, or the lengths of the last few.
        eps: A small number added to the variance, so that it is never zero.
        elementwise_affine: Whether a learned scale and shift are applied.
        bias: Whether the shift is learned. If not, only the scale is applied.
        dtype: The dtype of the scale and the shift.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        lengths = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        shape = self.normalized_shape = tuple(count("normalized_shape", n) for n in lengths)
        if not shape:
            raise ArgumentError("normalized_shape must give the length of at least one axis.")
        self.eps = number("eps", eps)
        self.elementwise_affine = elementwise_affine
        self.weight = Parameter(np.ones(shape, dtype)) if elementwise_affine else None
        self.bias = Parameter(np.zeros(shape, dtype)) if elementwise_affine and bias else None

    def forward(self, input: ArrayLike) -> Tensor:
        """Normalise over the last axes, which must equal `normalized_shape`."""
        if self.weight is not None and not isinstance(input, Tensor | np.ndarray):
            input = Tensor(input, self.weight.dtype)
        x, last = as_float(input), self.normalized_shape
        if x.shape[-len(last) :] != last:
            raise ShapeError(
                f"A normalized_shape of {last} cannot take an input of shape {x.shape}"
                f"{call_location() or ' in ' + self.name}: the last axes must be equal."
            )
        rows = x if len(last) == 1 else x.reshape(*x.shape[: -len(last)], math.prod(last))
        centered = rows - rows.mean(axis=-1, keepdims=True)
        output: Tensor = centered / _deviation(centered, eps=self.eps)
        if len(last) > 1:
            output = output.reshape(x.shape)
        if self.weight is not None:
            output = output * self.weight
        return output if self.bias is None else output + self.bias

    def extra_repr(self) -> str:
        affine = self.elementwise_affine
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={affine}"
