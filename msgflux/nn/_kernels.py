"""The commonest layers' forward functions, with what shapes and dtypes decide settled once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from msgflux.autodiff._operator import Operator
from msgflux.nn.functional._activations import FEW, rectifier
from msgflux.nn.layers._linear import SMALL, affine


def _linear_row(x: Any, weight: Any, bias: Any) -> Any:
    return x.dot(weight.T) + bias[None]  # with equal shapes, NumPy skips its broadcasting


def kernel_for(primitive: Operator, operands: Sequence[Any]) -> Callable[..., Any] | None:
    """A quicker function that gives the same for operands of these shapes and dtypes, if any."""
    if primitive is rectifier and operands[0].dtype.kind == "f" and operands[0].size <= FEW:
        zero, maximum = np.zeros((), operands[0].dtype), np.maximum
        return lambda x: maximum(x, zero)
    if primitive is affine and operands[0].shape[:-1] == (1,) and operands[0].size <= SMALL:
        return _linear_row
    return None
