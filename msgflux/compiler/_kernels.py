"""The commonest operations of a network, with what shapes and dtypes decide settled once.

Each maker takes the operands' specs, and gives a kernel, or `None` where it has nothing quicker. A
kernel does the arithmetic of the operation's own forward function, in the same order.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from msgflux.autodiff import Operation
from msgflux.autodiff.internal import GraphOperator
from msgflux.compiler._source import Kernel
from msgflux.nn.internal import (
    FEW_CLASSES,
    FEW_ROWS,
    SMALL,
    Options,
    affine,
    rectifier,
    zero_where_off,
)
from msgflux.nn.internal import gradient as entropy_gradient
from msgflux.nn.internal import targets as entropy_targets
from msgflux.nn.internal import total as entropy_total

_KEPT_ZEROS = 2**14  # elements
_LONG_ROW = 64  # NumPy vectorizes `maximum` along rows, which gains nothing on short ones


def kernel_for(operation: Operation, operands: Sequence[Any]) -> Kernel | None:
    primitive = operation.primitive
    named_by_user = primitive._foreign or isinstance(primitive, GraphOperator)
    maker = None if named_by_user else _MAKERS.get(primitive.name)
    if maker is None or not all(hasattr(one, "shape") for one in operands):
        return None
    return maker(*operands, **operation.params)


def _suit_dot(a: Any, b: Any) -> bool:
    """For the reasons given in `Linear`."""
    return all(len(one.shape) == 2 and 1 < one.size <= SMALL for one in (a, b))


def _linear(x: Any, weight: Any, bias: Any) -> Kernel:
    if x.shape[:-1] == (1,) and 1 < x.size <= SMALL:
        # With equal shapes, NumPy skips its broadcasting.
        return Kernel(lambda x, weight, bias: x.dot(weight.T) + bias[None])
    if not (_suit_dot(x, weight) and x.dtype == weight.dtype == bias.dtype):
        return Kernel(affine._forward)

    def linear(x: Any, weight: Any, bias: Any) -> Any:
        output = x.dot(weight.T)
        output += bias
        return output

    return Kernel(linear)


def _matmul(a: Any, b: Any) -> Kernel | None:
    by_blas = a.dtype.char in "fd" and b.dtype.char in "fd"
    return Kernel(np.ndarray.dot) if by_blas and _suit_dot(a, b) else None


def _transpose(x: Any, axes: Sequence[int]) -> Kernel | None:
    return Kernel(attrgetter("T"), is_view=True) if tuple(axes) == (1, 0) else None


def _relu(x: Any) -> Kernel | None:
    if x.dtype.kind != "f":
        return None
    if x.size > _KEPT_ZEROS and x.shape[-1] < _LONG_ROW:
        return Kernel(rectifier._forward)
    zeros = np.zeros(x.shape if x.size <= _KEPT_ZEROS else x.shape[-1], x.dtype)
    maximum = np.maximum
    return Kernel(lambda x: maximum(x, zeros), lambda x: maximum(x, zeros, out=x))


def _relu_slope(g: Any, out: Any) -> Kernel:
    if g.dtype.char not in "fd":
        return Kernel(zero_where_off)
    bits, zero = np.dtype(f"i{g.dtype.itemsize}"), np.zeros((), out.dtype)
    few = g.size <= SMALL  # then a cast of its own is quicker than one inside the product

    def overwrite(g: Any, out: Any) -> Any:
        whole, on = g.view(bits), out != zero
        whole *= on.astype(bits) if few else on
        return g

    return Kernel(zero_where_off, overwrite)


def _cross_entropy(x: Any, scores: Any, labels: Any, options: Options) -> Kernel | None:
    (rows, classes), (ignored, smoothing, mean) = x.shape, options
    if smoothing or not 0 < rows <= FEW_ROWS:
        return None
    starts, count = np.arange(0, x.size, classes), x.dtype.type(rows if mean else 1)

    def total(x: Any, scores: Any, labels: Any) -> Any:
        if ignored in labels.tolist():
            return entropy_total(x, scores, labels, options)
        return (0 - np.add.reduce(scores.take(starts + labels))) / count

    return Kernel(total)


def _slopes(x: Any, scores: Any, labels: Any, options: Options) -> Kernel | None:
    (rows, classes), (ignored, smoothing, mean) = x.shape, options
    if classes > FEW_CLASSES or not 0 < rows <= FEW_ROWS:
        return None
    targets = entropy_targets(classes, smoothing, x.dtype)
    count = np.array(rows if mean else 1, x.dtype)

    def gradient(x: Any, scores: Any, labels: Any) -> Any:
        if ignored in labels.tolist():
            return entropy_gradient(x, scores, labels, options)
        slopes = np.exp(scores, order="C")
        slopes -= targets.take(labels, 0)
        slopes /= count
        return slopes

    return Kernel(gradient)


_MAKERS: dict[str, Callable[..., Kernel | None]] = {
    "linear": _linear,
    "matmul": _matmul,
    "transpose": _transpose,
    "relu": _relu,
    "relu_slope": _relu_slope,
    "cross_entropy": _cross_entropy,
    "cross_entropy_slopes": _slopes,
}
