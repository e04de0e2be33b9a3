"""The commonest operations of a network, with what shapes and dtypes decide settled once."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from msgflux.autodiff._compile._source import Kernel
from msgflux.autodiff._trace import Operation
from msgflux.nn.functional._activations import rectifier, relu_slope, zero_where_off
from msgflux.nn.layers._linear import SMALL, affine

_KEPT_ZEROS = 2**14  # elements
_LONG_ROW = 64  # NumPy vectorizes `maximum` along rows, which gains nothing on short ones


def kernel_for(operation: Operation, operands: Sequence[Any]) -> Kernel | None:
    """A quicker way, equal but for rounding, for operands of these shapes and dtypes, if any."""
    primitive, params = operation.primitive, operation.params
    if primitive._foreign or not all(hasattr(one, "shape") for one in operands):
        return None
    if primitive is affine:
        one_row = operands[0].shape[:-1] == (1,) and _suits_dot(operands[0])
        return Kernel(_linear_row if one_row else affine._forward)
    if primitive is rectifier and operands[0].dtype.kind == "f":
        return _relu(operands[0])
    if primitive is relu_slope:
        return Kernel(zero_where_off, lambda g, out: zero_where_off(g, out, overwrite=True))
    if all(len(one.shape) == 2 and one.dtype.char in "fd" for one in operands):
        if primitive.name == "matmul" and all(map(_suits_dot, operands)):
            return Kernel(np.ndarray.dot)
        if primitive.name == "transpose" and tuple(params["axes"]) == (1, 0):
            return Kernel(attrgetter("T"), is_view=True)
    return None


def _suits_dot(operand: Any) -> bool:
    return bool(1 < operand.size <= SMALL)  # for the reasons given in `Linear`


def _linear_row(x: Any, weight: Any, bias: Any) -> Any:
    return x.dot(weight.T) + bias[None]  # with equal shapes, NumPy skips its broadcasting


def _relu(x: Any) -> Kernel:
    if x.size > _KEPT_ZEROS and x.shape[-1] < _LONG_ROW:
        return Kernel(rectifier._forward)
    zeros = np.zeros(x.shape if x.size <= _KEPT_ZEROS else x.shape[-1], x.dtype)
    maximum = np.maximum
    return Kernel(lambda x: maximum(x, zeros), lambda x: maximum(x, zeros, out=x))
