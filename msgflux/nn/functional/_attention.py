"""Attention."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Shape, Value, as_tensor, call_location
from msgflux.basics.internal import number
from msgflux.errors import ShapeError, UsageError
from msgflux.nn.functional._dropout import dropout
from msgflux.nn.functional._operands import as_float, check_broadcasts, in_dtype_of
from msgflux.nn.functional._softmax import masked_softmax


def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`. A query that may see no key gives zeros.

    Args:
        query: The queries, of shape `(..., queries, width)`. The leading axes of the queries, keys
            and values broadcast.
        key: The keys, of shape `(..., keys, width)`.
        value: The values, of shape `(..., keys, value_width)`.
        attn_mask: Bools, true where a query may see a key, or floats to add to the scores. It
            broadcasts to `(..., queries, keys)`.
        dropout_p: The share of attention weights to drop. Pass 0 unless `self.training`.
        is_causal: Whether query `i` sees only keys 0 to `i`, of those that the mask allows.
        scale: The factor for the scores. By default, `1 / sqrt(width)`.
    """
    dropout_p = number("dropout_p", dropout_p, 0, 1)
    q, k, v = as_float(query), as_float(key), as_float(value)
    if not _fit(q.shape, k.shape, v.shape):
        raise ShapeError(
            f"Attention cannot take a query of shape {q.shape}, a key of {k.shape} and a value of "
            f"{v.shape}{call_location()}: give (..., queries, width), (..., keys, width) and "
            "(..., keys, value_width)."
        )
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else number("scale", scale, -math.inf)
    scores: Any = (q * scale) @ k.mT
    if attn_mask is not None:
        scores = _masked(scores, as_tensor(attn_mask))
    if is_causal:
        scores = np.where(np.tri(q.shape[-2], k.shape[-2], dtype=bool), scores, -np.inf)
    weights: Tensor = masked_softmax(scores, axis=scores.ndim - 1)
    return dropout(weights, dropout_p, training=True) @ v


def _fit(q: Shape, k: Shape, v: Shape) -> bool:
    try:
        np.broadcast_shapes(q[:-2], k[:-2], v[:-2])
    except ValueError:
        return False
    return min(len(q), len(k), len(v)) >= 2 and q[-1] == k[-1] and k[-2] == v[-2]


def _masked(scores: Tensor, mask: Tensor) -> Value:
    check_broadcasts("attn_mask", mask.shape, scores.shape)
    if mask.dtype.kind == "b":
        return np.where(mask, scores, -np.inf)
    if mask.dtype.kind == "f":
        return scores + in_dtype_of(scores, mask)
    raise UsageError(
        f"attn_mask holds bools (true to attend) or floats (added to the scores), not "
        f"{mask.dtype}. For ones and zeros, pass `mask != 0`."
    )
