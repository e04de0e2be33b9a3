"""The usual cross-entropy, fused: a matrix of logits, and a class for each row.

The operations take the logits `x` and also `scores`, their log-softmax as a constant, so that the
backward pass need not compute it again. The rules give the whole derivative to `x`. The labels must
have passed `indices_below`: as part of a flat index, one out of range would read the next row.
"""

from typing import Any, NamedTuple

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array, Constant, DType, Fused, Value
from msgflux.nn.functional._softmax import fused_softmax, log_shares, through_shares


class Options(NamedTuple):
    ignore_index: int
    smoothing: float
    mean: bool


def fused_cross_entropy(x: Tensor, labels: Value, options: Options) -> Tensor:
    return _loss(x, _scores(x, axis=1), labels, options=options)


def _flat_positions(scores: Array, labels: Array) -> Array:
    """Where each row's label is, once the scores are flattened."""
    return np.arange(0, scores.size, scores.shape[1]) + labels


def _total(x: Array, scores: Array, labels: Array, options: Options) -> Any:
    ignored, smoothing, mean = options
    if np.count_nonzero(skipped := labels == ignored):
        scores, labels = scores[~skipped], labels[~skipped]
    rows, classes = scores.shape
    if not rows:
        return scores.dtype.type(np.nan if mean else 0)
    picked = scores.take(_flat_positions(scores, labels))
    if smoothing:
        picked = picked * (1 - smoothing) + np.add.reduce(scores * (smoothing / classes), 1)
    return (0 - np.add.reduce(picked)) / (rows if mean else 1)  # negation would give -0.0


def _gradient(x: Array, scores: Array, labels: Array, options: Options) -> Array:
    ignored, smoothing, mean = options
    if np.count_nonzero(skipped := labels == ignored):
        slopes = np.zeros_like(scores)
        slopes[~skipped] = _gradient(x, scores[~skipped], labels[~skipped], options)
        return slopes
    rows, classes = scores.shape
    slopes = np.exp(scores, order="C")
    slopes.ravel()[_flat_positions(scores, labels)] -= 1 - smoothing
    if smoothing:
        slopes -= smoothing / classes
    if mean:
        slopes /= rows
    return slopes


def _weigh_rows(labels: Array, options: Options, dtype: DType) -> Any:
    ignored, _, mean = options
    counted = (labels != ignored)[:, None]
    return (counted / max(counted.sum(), 1) if mean else counted).astype(dtype)


def _curvature(
    d: Value, out: Value, x: Value, scores: Value, labels: Value, options: Options
) -> Value:
    weights = _row_weights(labels, options=options, dtype=x.dtype)
    return through_shares(d, fused_softmax(x, axis=1), x, 1) * weights


_scores = Constant("log_softmax", log_shares, lambda x, axis: (x.shape, x.dtype))
_row_weights = Constant(
    "row_weights", _weigh_rows, lambda labels, options, dtype: ((*labels.shape, 1), dtype)
)
_slopes = Fused(
    "cross_entropy_slopes",
    _gradient,
    lambda x, scores, labels, options: (x.shape, x.dtype),
    _curvature,
)
_loss = Fused(
    "cross_entropy",
    _total,
    lambda x, scores, labels, options: ((), x.dtype),
    lambda dx, out, *operands, **params: (dx * _slopes(*operands, **params)).sum(),
    lambda g, out, *operands, **params: _slopes(*operands, **params) * g,
)
