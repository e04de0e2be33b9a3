"""Gradient clipping."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array
from msgflux.basics.internal import number
from msgflux.errors import ArgumentError, GradientError, UsageError
from msgflux.optim._group import state_dtype


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> np.float64:
    """Scale the gradients down, if need be, so that their joint norm is at most `max_norm`.

    Args:
        parameters: The parameters whose gradients are clipped. One given twice counts once, and
            a frozen one not at all.
        max_norm: The largest norm that is left alone.
        norm_type: The order of the norm, above 0. `math.inf` takes the largest element.
        error_if_nonfinite: Whether an infinite or NaN norm raises `GradientError`, with nothing
            changed. Otherwise it spreads NaN, as in PyTorch.

    Returns:
        The norm before clipping.
    """
    max_norm, order = number("max_norm", max_norm), number("norm_type", norm_type)
    if not order:
        raise ArgumentError("norm_type must be above 0.")
    several = isinstance(parameters, Iterable) and not isinstance(parameters, Tensor)
    given: list[Any] = list(parameters) if several else [parameters]
    for one in given:
        if not isinstance(one, Tensor):
            raise UsageError(
                f"clip_grad_norm_ takes parameters, not {type(one).__name__}. "
                "Pass module.parameters()."
            )
    holders = {id(one): one for one in given if one.requires_grad and one.grad is not None}.values()
    with np.errstate(all="ignore"):
        norm = _norm(np.array([_norm(one.grad, order) for one in holders]), order)
        if error_if_nonfinite and not math.isfinite(norm):
            raise GradientError(
                f"The norm of the gradients is {norm}, so they cannot be clipped. "
                "Skip this step, or lower the learning rate."
            )
        factor = max_norm / (norm + 1e-6)
        if factor < 1 or math.isnan(norm):
            for one in holders:
                # A new array: the old one may be the user's own. In float16, the factor may be 0.
                one.grad = np.multiply(one.grad, factor, dtype=state_dtype(one.dtype))
    return np.float64(norm)


def _norm(array: Array, order: float) -> float:
    if order == 2 and array.itemsize >= 4:
        squares = float(np.vdot(array, array))
        if 1e-30 < squares < math.inf:
            return math.sqrt(squares)
    # Exploding gradients are the point of clipping, so their powers must not overflow.
    sizes = np.abs(array, dtype=np.float64)
    largest = float(sizes.max(initial=0))
    if order == math.inf or not 0 < largest < math.inf:
        return largest
    return largest * float(np.sum((sizes / largest) ** order) ** (1 / order))
