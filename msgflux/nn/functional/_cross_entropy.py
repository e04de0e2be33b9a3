"""The usual cross-entropy, fused: a matrix of logits, and a class for each row.

The operations take the logits `x` and also `scores`, their log-softmax as a constant, so that the
backward pass need not compute it again. The rules give the whole derivative to `x`. The labels must
have passed `indices_below`: as part of a flat index, one out of range would read the next row.
"""

import functools
from typing import Any

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Constant, Fused, apply, grad_scope, wrap
from msgflux.nn.functional._softmax import fused_softmax, log_shares, through_shares

Options = tuple[int, float, bool]  # the ignored label, the smoothing, and whether it is a mean

FEW_ROWS = 64
FEW_CLASSES = 32  # in rows so short, NumPy spends more on finding elements than on arithmetic


def fused_cross_entropy(x: Any, labels: Any, options: Options) -> Any:
    if type(x._data) is np.ndarray and grad_scope.get().stage is None:
        scores = wrap(_log_shares_of_rows(x._data), None)  # all that the gate would do
    else:
        scores = _scores(x)
    return apply(_loss, (x, scores, labels), {"options": options})


def _log_shares_of_rows(x: Any) -> Any:
    rows, classes = x.shape
    if classes <= FEW_CLASSES and rows >= 3 * classes:  # a reduction starts anew on every row
        return log_shares(x.T.copy(), 0).T.copy()
    return log_shares(x, 1)


def _counted(labels: Any, ignored: int) -> Any:
    """Which rows count, or `None` if all do. For a few, asking Python is quicker than NumPy."""
    found = ignored in labels.tolist() if len(labels) <= FEW_ROWS else (labels == ignored).any()
    return labels != ignored if found else None


@functools.lru_cache(maxsize=8)
def _row_starts(rows: int, classes: int) -> Any:
    return np.arange(0, rows * classes, classes)


@functools.lru_cache(maxsize=8)
def targets(classes: int, smoothing: float, dtype: np.dtype[Any]) -> Any:
    """For each label, the share that it gives to every class."""
    return (np.eye(classes) * (1 - smoothing) + smoothing / classes).astype(dtype)


def total(x: Any, scores: Any, labels: Any, options: Options) -> Any:
    ignored, smoothing, mean = options
    if (counted := _counted(labels, ignored)) is not None:
        scores, labels = scores[counted], labels[counted]
    rows, classes = scores.shape
    if not rows:
        return scores.dtype.type(np.nan if mean else 0)
    picked = scores.take(_row_starts(rows, classes) + labels)
    if smoothing:
        picked = picked * (1 - smoothing) + np.add.reduce(scores * (smoothing / classes), 1)
    return (0 - np.add.reduce(picked)) / (rows if mean else 1)  # negation would give -0.0


def gradient(x: Any, scores: Any, labels: Any, options: Options) -> Any:
    ignored, smoothing, mean = options
    if (counted := _counted(labels, ignored)) is not None:
        slopes = np.zeros_like(scores)
        slopes[counted] = gradient(x, scores[counted], labels[counted], options)
        return slopes
    rows, classes = scores.shape
    slopes = np.exp(scores, order="C")
    if classes <= FEW_CLASSES:
        slopes -= targets(classes, smoothing, slopes.dtype).take(labels, 0)
    else:
        slopes.ravel()[_row_starts(rows, classes) + labels] -= 1 - smoothing
        if smoothing:
            slopes -= smoothing / classes
    if mean:
        slopes /= rows
    return slopes


def _pull(g: Any, wanted: Any, out: Any, x: Any, scores: Any, labels: Any, options: Options) -> Any:
    if isinstance(x, Tensor):
        return (_slopes(x, scores, labels, options=options) * g,)
    return (gradient(x, scores, labels, options) * g,)


def _weigh_rows(labels: Any, options: Options, dtype: Any) -> Any:
    ignored, _, mean = options
    counted = (labels != ignored)[:, None]
    return (counted / max(counted.sum(), 1) if mean else counted).astype(dtype)


def _curvature(d: Any, x: Any, scores: Any, labels: Any, options: Options) -> Any:
    """The Hessian is symmetric, so this carries tangents and cotangents alike."""
    weights = _row_weights(labels, options=options, dtype=x.dtype)
    return through_shares(d, fused_softmax(x, axis=1), 1) * weights


_scores = Constant("log_softmax", _log_shares_of_rows, lambda x: (x.shape, x.dtype))
_row_weights = Constant(
    "row_weights", _weigh_rows, lambda labels, options, dtype: ((*labels.shape, 1), dtype)
)
_slopes = Fused(
    "cross_entropy_slopes",
    gradient,
    lambda x, scores, labels, options: (x.shape, x.dtype),
    lambda dx, out, *operands, **params: _curvature(dx[0], *operands, **params),
    lambda g, wanted, out, *operands, **params: (_curvature(g, *operands, **params),),
)
_loss = Fused(
    "cross_entropy",
    total,
    lambda x, scores, labels, options: ((), x.dtype),
    lambda dx, out, *operands, **params: (dx[0] * apply(_slopes, operands, params)).sum(),
    _pull,
)
