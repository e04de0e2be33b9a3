"""The commonest layers' forward functions, with what shapes and dtypes decide settled once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msgflux.autodiff._operator import Operator
from msgflux.nn.functional._activations import _relu
from msgflux.nn.layers._linear import _SMALL, _affine


def _linear_row(x: Any, weight: Any, bias: Any) -> Any:
    return x.dot(weight.T) + bias[None]  # with equal shapes, NumPy skips its broadcasting


def kernel_for(primitive: Operator, operands: Sequence[Any]) -> Callable[..., Any] | None:
    """A quicker function that gives the same for operands of these shapes and dtypes, if any."""
    if primitive is _relu and operands[0].dtype.kind == "f":
        zero, maximum = np.zeros((), operands[0].dtype), np.maximum
        return lambda x: maximum(x, zero)
    if primitive is _affine and operands[0].shape[:-1] == (1,) and operands[0].size <= _SMALL:
        return _linear_row
    return None
