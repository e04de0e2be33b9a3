"""The training loop that the routers share."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import msgflux as mf
import msgflux.nn as nn
from msgflux.optim import Adam


def fit(
    classifier: nn.Module,
    inputs: Callable[[NDArray[np.intp]], object],
    labels: Sequence[int],
    *,
    epochs: int,
    lr: float,
    batch_size: int = 128,
    label_smoothing: float = 0.05,
    seed: int = 0,
    progress: bool = True,
) -> None:
    """Fit a classifier, and leave it in evaluation mode. `inputs(rows)` gives it those examples."""
    # A small set is cut into smaller batches, or it would get too few steps to learn from.
    per_epoch = min(max(math.ceil(len(labels) / batch_size), 10), len(labels))
    rng = np.random.default_rng(seed)
    batches = [
        rows
        for _ in range(epochs)
        for rows in np.array_split(rng.permutation(len(labels)), per_epoch)
    ]

    optimizer = Adam(classifier.parameters(), lr=lr)
    classifier.train()
    bar = tqdm(batches, "training", unit="batch", disable=not progress)
    for rows in bar:
        with mf.Tape(grad=True) as tape:
            loss = nn.functional.cross_entropy(
                classifier(inputs(rows)), [labels[i] for i in rows], label_smoothing=label_smoothing
            )
        optimizer.zero_grad()
        tape.backward(loss)
        optimizer.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
    classifier.eval()
