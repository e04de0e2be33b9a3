"""The usual cross-entropy as one operation: a matrix of logits, and a class for each row."""

from typing import Any

import numpy as np

from msgflux.autodiff._families import Constant, Fused
from msgflux.nn.functional._softmax import fused_softmax, through_shares


# As in the softmax, a difference that overflows is -inf. The mean of no rows is 0 / 0.
@np.errstate(all="ignore")
def _loss(x: Any, labels: Any, ignored: int, smoothing: float, mean: bool) -> Any:
    counted = labels != ignored
    if np.count_nonzero(counted) < len(x):
        x, labels = x[counted], labels[counted]
    rows, classes = x.shape
    shifted = x - np.maximum.reduce(x, 1, keepdims=True)
    scores = shifted[np.arange(rows), labels]
    if smoothing:
        scores = scores * (1 - smoothing) + np.add.reduce(shifted * (smoothing / classes), 1)
    sums = np.add.reduce(np.exp(shifted, shifted), 1)
    total = np.add.reduce(np.log(sums) - scores)
    return total / rows if mean else total


@np.errstate(all="ignore")
def _gradient(x: Any, labels: Any, ignored: int, smoothing: float, mean: bool) -> Any:
    counted = labels != ignored
    rows = int(np.count_nonzero(counted))
    if rows < len(x):
        slopes = np.zeros_like(x)
        if rows:
            slopes[counted] = _gradient(x[counted], labels[counted], ignored, smoothing, mean)
        return slopes
    slopes = x - np.maximum.reduce(x, 1, keepdims=True)
    slopes /= np.add.reduce(np.exp(slopes, slopes), 1, keepdims=True)
    slopes[np.arange(rows), labels] -= 1 - smoothing
    if smoothing:
        slopes -= smoothing / x.shape[1]
    if mean:
        slopes /= rows
    return slopes


def _weigh_rows(labels: Any, ignored: int, mean: bool, dtype: Any) -> Any:
    counted = (labels != ignored)[:, None]
    return (counted / max(counted.sum(), 1) if mean else counted).astype(dtype)


def _curvature(d: Any, x: Any, labels: Any, ignored: int, smoothing: float, mean: bool) -> Any:
    """The Hessian is symmetric, so this carries tangents and cotangents alike."""
    weights = _row_weights(labels, ignored=ignored, mean=mean, dtype=x.dtype)
    return through_shares(d, fused_softmax(x, axis=1), 1) * weights


_row_weights = Constant(
    "row_weights", _weigh_rows, lambda labels, dtype, **_: ((*labels.shape, 1), dtype)
)
_slopes = Fused(
    "cross_entropy_slopes",
    _gradient,
    lambda x, labels, **_: (x.shape, x.dtype),
    lambda dx, out, x, labels, **options: _curvature(dx[0], x, labels, **options),
    lambda g, wanted, out, x, labels, **options: (_curvature(g, x, labels, **options), None),
)
fused_cross_entropy = Fused(
    "cross_entropy",
    _loss,
    lambda x, labels, **_: ((), x.dtype),
    lambda dx, out, x, labels, **options: (dx[0] * _slopes(x, labels, **options)).sum(),
    lambda g, wanted, out, x, labels, **options: (_slopes(x, labels, **options) * g, None),
)
