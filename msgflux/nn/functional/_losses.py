"""Losses."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff._gate import place
from msgflux.autodiff._tensor import Tensor, as_tensor
from msgflux.errors import ShapeError
from msgflux.nn._arguments import choice, number
from msgflux.nn._indices import indices_below
from msgflux.nn.functional._softmax import as_float, log_softmax

_REDUCTIONS = ("mean", "sum", "none")


def cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy between logits and the right classes.

    Args:
        input: Logits, of shape `(classes,)` or `(batch, classes, ...)`.
        target: Class indices, in the logits' shape without the class axis. Or probabilities, as
            floats in the logits' own shape.
        weight: One weight for each class.
        ignore_index: A label that counts for nothing.
        reduction: `"mean"`, `"sum"` or `"none"`.
        label_smoothing: The share of each target that is spread evenly over all classes.
    """
    choice("reduction", reduction, _REDUCTIONS)
    smoothing = number("label_smoothing", label_smoothing, 0, 1)
    logits = as_float(input)
    labels: Any = target if isinstance(target, Tensor) else np.asarray(target)
    axis = min(logits.ndim - 1, 1)
    expected = logits.shape[:axis] + logits.shape[axis + 1 :]
    soft = labels.dtype.kind == "f" and labels.shape == logits.shape
    if axis < 0 or not (soft or labels.shape == expected):
        raise ShapeError(
            f"cross_entropy cannot take logits of shape {logits.shape} with targets of shape "
            f"{labels.shape}{place()}: give one class index for each row, in shape {expected}."
        )
    classes = logits.shape[axis]
    along = (classes, *(1,) * (logits.ndim - axis - 1))  # a shape that lies along the class axis

    if soft:
        shares = labels.astype(logits.dtype)
    else:
        labels = indices_below(classes, labels, "The label", allowed=ignore_index)
        labels = labels.reshape((*expected[:axis], 1, *expected[axis:]))
        counted = labels != ignore_index
        shares = np.where(counted, labels == np.arange(classes).reshape(along), False)
        shares = shares.astype(logits.dtype)
    weights: Any = 1
    if weight is not None:
        weights = as_tensor(weight).astype(logits.dtype)
        if weights.shape != (classes,):
            raise ShapeError(f"weight has shape {weights.shape}, but there are {classes} classes.")
        weights = weights.reshape(along)
    mass = logits.size // classes if soft else (shares * weights).sum()
    if smoothing:
        evenly = (
            smoothing / classes if soft else counted.astype(logits.dtype) * (smoothing / classes)
        )
        shares = shares * (1 - smoothing) + evenly

    scores: Any = log_softmax(logits, axis)
    # A class with no share adds nothing, even if its logit is -inf.
    scores = np.where((shares == 0) * (scores == -np.inf), 0, scores)
    losses: Tensor = -(scores * (shares * weights)).sum(axis=axis)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / mass
