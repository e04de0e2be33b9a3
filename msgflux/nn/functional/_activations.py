"""Activations, which work element by element."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array, Elementwise, Value, as_tensor
from msgflux.nn.functional._operands import as_float


def logistic(x: Array) -> Any:
    with np.errstate(over="ignore"):  # 1 / inf is the right answer
        return 1 / (1 + np.exp(-x))


def _silu_partial(g: Value, out: Value, x: Value) -> Any:
    gate = _sigmoid(x)
    return g * (gate + np.minimum(out, np.finfo(x.dtype).max) * (1 - gate))


def _zero_where_off(g: Array, out: Array) -> Any:
    bits = _BITS.get(g.dtype)
    if bits is None:
        return np.where(out == 0, 0, g)
    # np.where is ten times slower on a random mask, and a product of floats makes NaN of 0 * inf.
    return (g.view(bits) * (out != 0)).view(g.dtype)


_BITS = {np.dtype(f"f{size}"): np.dtype(f"i{size}") for size in (2, 4, 8)}
_relu_slope: Elementwise = Elementwise(
    "relu_slope", _zero_where_off, lambda d, _, g, out: _relu_slope(d, out), None, linear="first"
)
_relu = Elementwise("relu", lambda x: np.maximum(x, 0), lambda g, out, x: _relu_slope(g, out))
_sigmoid = Elementwise("sigmoid", logistic, lambda g, out, x: g * (out * (1 - out)))
# Here and in the partial, an infinity is made finite before it meets a zero.
_silu = Elementwise(
    "silu", lambda x: np.maximum(x, np.finfo(x.dtype).min) * logistic(x), _silu_partial
)
# log(1 + exp(x)) as one operation: built from its parts, it would have a false kink at 0.
softplus = Elementwise(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    lambda g, out, x: g * _sigmoid(x),
)


def relu(input: ArrayLike) -> Tensor:
    """`max(x, 0)`. Its derivative at 0 is 0."""
    return _relu(as_tensor(input))


def sigmoid(input: ArrayLike) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return _sigmoid(as_float(input))


def silu(input: ArrayLike) -> Tensor:
    """`x * sigmoid(x)`."""
    return _silu(as_float(input))


def tanh(input: ArrayLike) -> Tensor:
    """The hyperbolic tangent."""
    return np.tanh(as_float(input))  # type: ignore[return-value]
