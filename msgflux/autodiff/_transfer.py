"""Tensors that pass between processes, and the gradients that follow them."""

from collections.abc import Sequence

from msgflux.autodiff._apply import apply
from msgflux.autodiff._node import UNTRACKED, Leaf
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._scope import grad_scope
from msgflux.autodiff._sweep import Path
from msgflux.autodiff._tensor import Tensor
from msgflux.autodiff._types import Array


def is_untracked(tensor: Tensor) -> bool:
    """Whether it was computed from a parameter while nothing was recording."""
    return tensor._source is UNTRACKED


def received(kind: type[Tensor], array: Array, *, requires_grad: bool, untracked: bool) -> Tensor:
    """The copy of a tensor that has arrived. If it needs a gradient, it is a new leaf."""
    tensor = object.__new__(kind)
    tensor._hold(array, Leaf() if requires_grad else UNTRACKED if untracked else None)
    return tensor


def mark_unrecorded(tensor: Tensor) -> None:
    """Make a received tensor what it would be if it had been computed here with no tape."""
    tensor._source = None if grad_scope.get().paused else UNTRACKED


def record_outputs(
    primitive: Operator, operands: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    """Make received tensors, which no one else has seen yet, the outputs of one node."""
    results = apply(primitive, operands, {}, primitive._packed([y._data for y in outputs]))
    for output, result in zip(outputs, primitive._each(results), strict=True):
        output._source = result._source


def leaf_keys(tensor: Tensor) -> set[int]:
    """The `grad_key` of each leaf that the tensor's gradient would reach."""
    return set() if tensor._source is None else set(Path([tensor._source]).starts)
