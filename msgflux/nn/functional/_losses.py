"""Losses."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Value, call_location
from msgflux.basics.internal import choice, number
from msgflux.errors import ShapeError
from msgflux.nn._indices import indices_below
from msgflux.nn.functional._activations import softplus
from msgflux.nn.functional._cross_entropy import Options, fused_cross_entropy
from msgflux.nn.functional._operands import as_float, check_broadcasts, in_dtype_of
from msgflux.nn.functional._softmax import log_softmax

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
        ignore_index: A label whose rows are left out of the loss.
        reduction: How the losses are combined: `"mean"`, `"sum"` or `"none"`. The mean of no rows
            is NaN, with a zero gradient.
        label_smoothing: The share of each target that is spread evenly over all classes.
    """
    choice("reduction", reduction, _REDUCTIONS)
    smoothing = number("label_smoothing", label_smoothing, 0, 1)
    logits = as_float(input)
    labels: Any = target if isinstance(target, Tensor) else np.asarray(target)
    shape = logits.shape
    axis = min(len(shape) - 1, 1)
    expected = shape[:axis] + shape[axis + 1 :]
    soft = labels.dtype.kind == "f" and labels.shape == shape
    if axis < 0 or not (soft or labels.shape == expected):
        raise ShapeError(
            f"cross_entropy cannot take logits of shape {logits.shape} with targets of shape "
            f"{labels.shape}{call_location()}: give one class index for each row, "
            f"in shape {expected}."
        )
    classes = shape[axis]
    weights = None if weight is None else in_dtype_of(logits, weight)
    if weights is not None and weights.shape != (classes,):
        raise ShapeError(f"weight has shape {weights.shape}, but there are {classes} classes.")

    if not soft:
        labels = indices_below(classes, labels, "The label", allowed=ignore_index)
        usual = len(shape) == 2 and weights is None and reduction != "none" and smoothing < 1
        if usual and classes and logits.dtype.itemsize >= 4:
            options = Options(ignore_index, smoothing, mean=reduction == "mean")
            return fused_cross_entropy(logits, labels, options)

    costs: Any = -log_softmax(logits, axis)
    if soft:
        shares = in_dtype_of(logits, labels)
        if smoothing:
            shares = shares * (1 - smoothing) + smoothing / classes
        return _reduce(_over_classes(shares, costs, weights, axis), reduction)

    counted = labels != ignore_index
    labels = np.where(counted, labels, 0)
    rows = np.indices(expected, sparse=True)
    losses = costs[(*rows[:axis], labels, *rows[axis:])]
    mass = counted.astype(logits.dtype)
    if weights is not None:
        mass = mass * weights[labels]
        losses = _share_of(mass, losses)
    if smoothing:
        evenly = _over_classes(in_dtype_of(logits, smoothing / classes), costs, weights, axis)
        losses = evenly if smoothing == 1 else losses * (1 - smoothing) + evenly
    return _reduce(np.where(counted, losses, 0), reduction, mass)


def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    reduction: str = "mean",
    pos_weight: ArrayLike | None = None,
) -> Tensor:
    """The cross-entropy between logits and yes-or-no answers, each on its own.

    Args:
        input: Logits, of any shape.
        target: Probabilities from 0 to 1, or bools, in exactly the logits' shape.
        weight: A factor for each loss. It broadcasts to the logits' shape.
        reduction: How the losses are combined: `"mean"`, `"sum"` or `"none"`.
        pos_weight: A factor for the losses of positive targets, as a rule one for each class
            along the last axis.
    """
    choice("reduction", reduction, _REDUCTIONS)
    logits = as_float(input)
    yes = _paired("binary_cross_entropy_with_logits", "target", logits, target)
    no = 1 - yes
    if pos_weight is not None:
        yes = yes * _factor("pos_weight", logits, pos_weight)
    losses = _share_of(yes, softplus(-logits)) + _share_of(no, softplus(logits))
    if weight is not None:
        losses = _share_of(_factor("weight", logits, weight), losses)
    return _reduce(losses, reduction)


def mse_loss(
    input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", weight: ArrayLike | None = None
) -> Tensor:
    """The squared error.

    Args:
        input: Predictions, of any shape.
        target: The right values, in exactly the predictions' shape.
        reduction: How the losses are combined: `"mean"`, `"sum"` or `"none"`.
        weight: A weight for each prediction, in the same shape. The mean divides by their sum.
    """
    choice("reduction", reduction, _REDUCTIONS)
    x = as_float(input)
    error = x - _paired("mse_loss", "target", x, target)
    if weight is None:
        return _reduce(error * error, reduction)
    weights = _paired("mse_loss", "weight", x, weight)
    return _reduce(error * error * weights, reduction, weights)


def _paired(loss: str, name: str, x: Tensor, given: ArrayLike) -> Tensor:
    """Broadcasting would compare every prediction with every target, and train on nonsense."""
    other = in_dtype_of(x, given)
    if other.shape != x.shape:
        raise ShapeError(
            f"{loss} cannot take an input of shape {x.shape} with a {name} of shape {other.shape}"
            f"{call_location()}: reshape one of them, so that the shapes are equal."
        )
    return other


def _factor(name: str, x: Tensor, given: ArrayLike) -> Tensor:
    factor = in_dtype_of(x, given)
    check_broadcasts(name, factor.shape, x.shape)
    return factor


def _share_of(share: Tensor, cost: Tensor) -> Tensor:
    """Their product, except that no share of an infinite cost is nothing."""
    return share * np.where((share == 0) & (cost == np.inf), 0, cost)


def _over_classes(shares: Tensor, costs: Tensor, weights: Tensor | None, axis: int) -> Tensor:
    if weights is not None:
        shares = shares * weights.reshape(-1, *(1,) * (costs.ndim - axis - 1))
    return _share_of(shares, costs).sum(axis=axis)


def _reduce(losses: Any, reduction: str, mass: Value | None = None) -> Tensor:
    """`mass` is what each loss counts for in the mean."""
    if reduction == "none":
        return losses  # type: ignore[no-any-return]
    if losses.dtype == np.float16:  # whose sums soon overflow
        wide = None if mass is None else mass.astype(np.float32)
        return _reduce(losses.astype(np.float32), reduction, wide).astype(np.float16)
    total: Tensor = losses.sum()
    if reduction == "sum":
        return total
    # Dividing by NaN gives what 0 / 0 would, without NumPy's warning.
    if mass is None:
        return total / (losses.size or np.nan)
    mass = mass.sum()
    return total / np.where(mass == 0, np.nan, mass)
