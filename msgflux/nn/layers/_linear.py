"""The affine layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import (
    Array,
    Builtin,
    Params,
    ShapeAndDType,
    Shaped,
    Value,
    Wanted,
    call_location,
    long_sum,
    sum_present,
)
from msgflux.basics.internal import count
from msgflux.errors import ShapeError
from msgflux.nn.layers._base import Layer, uniform_parameter

_ARRAYS = (Tensor, np.ndarray)


def _forward(x: Array, weight: Array, bias: Array) -> Array:
    output: Array = x @ weight.T
    if output.dtype != bias.dtype:
        return output + bias
    output += bias
    return output


def _shape(x: Shaped, weight: Shaped, bias: Shaped) -> ShapeAndDType:
    dtype = np.result_type(x.dtype, weight.dtype, bias.dtype)
    return (*x.shape[:-1], weight.shape[0]), dtype


class _Affine(Builtin):
    def _push(
        self, tangents: Sequence[Value | None], output: Value, values: Sequence[Any], params: Params
    ) -> Any:
        (x, weight, _), (dx, dweight, dbias) = values, tangents
        by_input = None if dx is None else dx @ weight.T
        return sum_present([by_input, None if dweight is None else x @ dweight.T, dbias])

    def _pull(
        self, cotangent: Value, output: Value, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Value | None]:
        (x, weight, _), rows = values, cotangent
        if rows.ndim != 2:
            rows, x = rows.reshape(-1, weight.shape[0]), x.reshape(-1, weight.shape[1])
        return (
            cotangent @ weight if wanted[0] else None,
            rows.T @ x if wanted[1] else None,
            long_sum(rows, (0,)) if wanted[2] else None,
        )


_affine = _Affine("linear", _forward, _shape)


class Linear(Layer):
    """`x @ weight.T + bias`, over the last axis.

    Args:
        in_features: The size of each input row.
        out_features: The size of each output row.
        bias: Whether a learned bias is added.
        dtype: The dtype of the weight and the bias.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.in_features = count("in_features", in_features)
        self.out_features = count("out_features", out_features)
        self.weight = uniform_parameter((out_features, in_features), in_features, dtype)
        self.bias = uniform_parameter((out_features,), in_features, dtype) if bias else None

    def forward(self, input: ArrayLike) -> Tensor:
        """Take shape `(..., in_features)` to `(..., out_features)`."""
        weight, bias = self.weight, self.bias
        x: Any = input if isinstance(input, _ARRAYS) else Tensor(input, weight.dtype)
        if x.shape[-1:] != weight.shape[1:]:
            raise ShapeError(
                f"A weight of shape {weight.shape} cannot take an input of shape {x.shape}"
                f"{call_location() or ' in ' + self.name}: the last axes must be equal."
            )
        if bias is None:
            return x @ weight.T  # type: ignore[no-any-return]
        return _affine(x, weight, bias)  # type: ignore[no-any-return]

    def extra_repr(self) -> str:
        bias = self.bias is not None
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={bias}"
