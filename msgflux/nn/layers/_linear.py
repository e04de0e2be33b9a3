"""The affine layer."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import NO_PARAMS, Fused, apply, dtype_of, generator, place, total
from msgflux.autodiff.internal import Linear as LinearOperator
from msgflux.basics.internal import count
from msgflux.errors import ShapeError
from msgflux.nn._module import Module
from msgflux.nn._parameter import Parameter

_ARRAYS = (Tensor, np.ndarray)
SMALL = 4096  # elements
_LARGE, _FEW_ROWS, _MANY_FEATURES = 2**16, 64, 256


def _forward(x: Any, weight: Any, bias: Any) -> Any:
    size = weight.size
    if size >= _LARGE and x.ndim == 2 and 1 < len(x) <= _FEW_ROWS and x.shape[1] >= _MANY_FEATURES:
        output = (weight @ x.T).T.copy()  # this way round, BLAS reads the weight more quickly
    elif 1 < x.size <= SMALL and size > 1 and x.ndim <= 2:
        # `dot` starts sooner than `@`, but clears its result first. And it takes a lone element
        # for a factor, so that a zero would wipe out a NaN.
        output = x.dot(weight.T)
    else:
        output = x @ weight.T
    if output.dtype is not bias.dtype and output.dtype != bias.dtype:
        return output + bias
    # Broadcasting a single row would take longer than adding it.
    rows = output[0] if output.ndim == 2 and len(output) == 1 else output
    rows += bias
    return output


def _shape(x: Any, weight: Any, bias: Any) -> Any:
    dtype = np.result_type(dtype_of(x), weight.dtype, bias.dtype)
    return (*x.shape[:-1], weight.shape[0]), dtype


def _push(tangents: Any, out: Any, x: Any, weight: Any, bias: Any) -> Any:
    dx, dweight, dbias = tangents
    by_input = None if dx is None else dx @ weight.T
    return total([by_input, None if dweight is None else x @ dweight.T, dbias])


@functools.lru_cache(maxsize=16)
def _ones(length: int, dtype: np.dtype[Any]) -> Any:
    return np.ones(length, dtype)


def _add_rows(rows: Any) -> Any:
    """As a product where BLAS can take it, since a reduction starts anew on every row."""
    if rows.dtype.char in "fd" and rows.flags.c_contiguous and len(rows) <= SMALL:
        return _ones(len(rows), rows.dtype).dot(rows)
    return np.add.reduce(rows)


# An operation of its own, so that a gradient is rounded alike whether or not it is recorded.
_sum_of_rows = LinearOperator(
    "sum_of_rows",
    _add_rows,
    lambda rows: (rows.shape[1:], rows.dtype),
    lambda g, rows: np.broadcast_to(g, rows.shape),
)


def _pull(g: Any, wanted: Any, out: Any, x: Any, weight: Any, bias: Any) -> Any:
    rows = g
    if g.ndim != 2:
        rows, x = g.reshape(-1, weight.shape[0]), x.reshape(-1, weight.shape[1])
    return (
        g @ weight if wanted[0] else None,
        rows.T @ x if wanted[1] else None,
        (_add_rows if type(rows) is np.ndarray else _sum_of_rows)(rows) if wanted[2] else None,
    )


affine = Fused("linear", _forward, _shape, _push, _pull)


class Linear(Module):
    """`x @ weight.T + bias`, over the last axis.

    Args:
        in_features: The length of the input's last axis.
        out_features: That of the output's.
        bias: Whether there is one.
        dtype: That of the parameters.
    """

    blocking = False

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
        bound = 1 / math.sqrt(in_features)

        def uniform(*shape: int) -> Parameter:
            return Parameter(generator().uniform(-bound, bound, shape).astype(dtype))

        self.weight = uniform(out_features, in_features)
        self.bias = uniform(out_features) if bias else None

    def forward(self, input: ArrayLike) -> Tensor:
        """Take shape `(..., in_features)` to `(..., out_features)`."""
        weight, bias = self.weight, self.bias
        x: Any = input if isinstance(input, _ARRAYS) else Tensor(input, weight.dtype)
        if x.shape[-1:] != weight.shape[1:]:
            raise ShapeError(
                f"A weight of shape {weight.shape} cannot take an input of shape {x.shape}"
                f"{place() or ' in ' + self.name}: the last axes must be equal."
            )
        if bias is None:
            return x @ weight.T  # type: ignore[no-any-return]
        return apply(affine, (x, weight, bias), NO_PARAMS)  # type: ignore[no-any-return]

    def extra_repr(self) -> str:
        bias = self.bias is not None
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={bias}"
