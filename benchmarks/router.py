"""Training the router of `examples/triage.py` on BANKING77, against the same model in PyTorch.

Our side is the example's own `train`, cut to 3 of its 12 epochs. Both sides hash the texts once,
with `HashedNGrams`, and that is timed too. They start from the same weights, see the same batches,
and use dense gradients and Adam, in float32 on one thread. Dropout draws differ, so the results are
checked to agree in an epoch without it. `jax.jit` has no row, because every batch has another
number of n-grams and would be compiled anew. Each figure is the best of 3 interleaved runs. Set
`BANKING77_DIR` to a folder with the data set's `train.csv`.
"""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

import msgflux as mf
from benchmarks import Row, compare

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from tickets import Ticket, read_tickets
from triage import Router, train

EPOCHS = 3


class TorchRouter(torch.nn.Module):
    def __init__(self, like: Router) -> None:
        super().__init__()
        self.ngrams, self.categories = like.ngrams, like.categories
        bag, dropout, linear = like.classifier
        self.bag = torch.nn.EmbeddingBag(*bag.weight.shape, mode="mean")
        self.dropout = torch.nn.Dropout(dropout.p)
        self.linear = torch.nn.Linear(linear.in_features, linear.out_features)
        for theirs, ours in zip(self.parameters(), like.parameters(), strict=True):
            theirs.data = torch.tensor(ours.value())

    def forward(self, bags: Sequence[np.ndarray]) -> torch.Tensor:
        offsets = torch.from_numpy(np.cumsum([0, *map(len, bags[:-1])]))
        return self.linear(self.dropout(self.bag(torch.from_numpy(np.concatenate(bags)), offsets)))


def new_router(tickets: Sequence[Ticket], **options: float) -> Router:
    mf.manual_seed(0)
    return Router((ticket.category for ticket in tickets), **options)


def train_ours(tickets: Sequence[Ticket], epochs: int, **options: float) -> Router:
    router = new_router(tickets, **options)
    train(router, tickets, epochs=epochs, progress=False)
    return router


def train_theirs(tickets: Sequence[Ticket], epochs: int, **options: float) -> TorchRouter:
    router = TorchRouter(new_router(tickets, **options))
    features = router.ngrams([ticket.text for ticket in tickets])
    labels = torch.tensor([router.categories.index(ticket.category) for ticket in tickets])
    optimizer, rng = torch.optim.Adam(router.parameters(), lr=0.01), np.random.default_rng(0)
    for _ in range(epochs):
        for batch in np.array_split(rng.permutation(len(tickets)), math.ceil(len(tickets) / 128)):
            logits = router([features[i] for i in batch])
            loss = torch.nn.functional.cross_entropy(logits, labels[batch], label_smoothing=0.05)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return router.eval()


def rows() -> Iterator[Row]:
    path = Path(os.environ.get("BANKING77_DIR", ""), "train.csv")
    if not os.environ.get("BANKING77_DIR") or not path.is_file():
        sys.exit("router: set BANKING77_DIR to a folder with BANKING77's train.csv")
    torch.set_num_threads(1)
    tickets = read_tickets(path)

    ours, theirs = train_ours(tickets, 1, dropout=0), train_theirs(tickets, 1, dropout=0)
    texts = [ticket.text for ticket in tickets[::20]]
    expected = theirs(ours.ngrams(texts)).detach().numpy()
    np.testing.assert_allclose(ours(texts).value(), expected, atol=0.01, strict=True)

    yield compare(
        f"training the router, {EPOCHS} epochs",
        "PyTorch",
        lambda: train_ours(tickets, EPOCHS),
        lambda: train_theirs(tickets, EPOCHS),
        repeats=3,
    )
