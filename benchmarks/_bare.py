"""The training step of `mlp`, written by hand in NumPy."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

BLOCK = 2**16  # elements that stay in the cache through Adam's passes


def bare_step(weights: Sequence[Any], batches: Sequence[Any]) -> Callable[[], float]:
    """It checks nothing, records nothing, and updates its weights in place."""
    flat = np.concatenate(weights, None)
    grads, means, squares = (np.zeros_like(flat) for _ in range(3))
    edges = np.cumsum([weight.size for weight in weights])[:-1]
    (w1, b1, w2, b2), (dw1, db1, dw2, db2) = (
        [part.reshape(one.shape) for part, one in zip(np.split(whole, edges), weights, strict=True)]
        for whole in (flat, grads)
    )
    blocks = [
        [whole[start : start + BLOCK] for whole in (flat, grads, means, squares)]
        for start in range(0, flat.size, BLOCK)
    ]
    rows, supply, counter = len(batches[0][0]), itertools.cycle(batches), itertools.count(1)
    ones, zeros, starts = np.ones(rows, flat.dtype), np.zeros_like(b1), np.arange(rows) * len(b2)

    def step() -> float:
        x, labels = next(supply)
        hidden = (w1 @ x.T).T  # quicker this way round, where the layout does not matter
        hidden += b1
        np.maximum(hidden, zeros, out=hidden)
        logits = hidden @ w2.T + b2
        shares = np.exp(logits - logits.max(1, keepdims=True), order="C")
        shares /= shares.sum(1, keepdims=True)
        right = starts + labels
        loss = -np.log(shares.take(right)).sum() / rows

        shares.ravel()[right] -= 1
        shares /= rows
        np.matmul(shares.T, hidden, dw2)
        np.dot(ones, shares, db2)
        slopes = w2.T @ shares.T
        slopes *= hidden.T > 0
        np.matmul(slopes, x, dw1)
        np.dot(slopes, ones, db1)

        # The moments are plain decaying sums, and their factors are folded into two numbers.
        count = next(counter)
        root = ((1 - 0.999**count) / 0.001) ** 0.5
        eps, rate = 1e-8 * root, 1e-3 * root * 0.1 / (1 - 0.9**count)
        for value, work, mean, square in blocks:
            mean *= 0.9
            mean += work
            square *= 0.999
            square += np.square(work, work)
            np.sqrt(square, work)
            work += eps
            np.divide(mean, work, work)
            work *= rate
            value -= work
            if count % 64 == 0:  # a mean with no gradient decays into the denormals, which are slow
                mean *= np.abs(mean) > 1e-30
        return float(loss)

    return step
