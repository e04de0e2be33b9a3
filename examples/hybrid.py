"""A router that adds what a pretrained encoder knows of meaning to what n-grams tell of words."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import msgflux as mf
import msgflux.nn as nn
from embedder import Embedder
from tickets import Ticket
from training import fit

if TYPE_CHECKING:
    from triage import Router


class HybridRouter(nn.Module):
    """Add a router's scores to those of a small network on each text's embedding.

    Args:
        router: It scores the texts by their n-grams.
        embedder: It gives the embeddings. Concurrent requests share its runs.
        width: The size of an embedding.
    """

    def __init__(self, router: "Router", embedder: Embedder, width: int) -> None:
        super().__init__()
        self.router = router
        self.embed = nn.Map(nn.Batch(embedder))
        self.head = nn.Sequential(
            nn.LayerNorm(width),  # the parts of a unit vector are too small to learn from quickly
            nn.Dropout(0.1),
            nn.Linear(width, 512),
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Linear(512, len(router.categories)),
        )

    @property
    def categories(self) -> list[str]:
        return self.router.categories

    async def aforward(self, texts: list[str]) -> mf.Tensor:
        vectors = np.stack(await self.embed.acall(texts))
        logits: mf.Tensor = await self.router.acall(texts) + self.head(vectors)
        return logits


def add_embedder(
    router: "Router",
    embedder: Embedder,
    tickets: Sequence[Ticket],
    *,
    seed: int = 0,
    progress: bool = True,
) -> HybridRouter:
    """Train a head on the tickets' embeddings, and put it beside a trained router."""
    vectors = embed_all(embedder, [ticket.text for ticket in tickets], progress=progress)
    labels = [router.categories.index(ticket.category) for ticket in tickets]
    hybrid = HybridRouter(router, embedder, vectors.shape[1])
    # The head learns alone: beside the router, which knows these tickets, it would see no errors.
    fit(
        hybrid.head,
        lambda rows: vectors[rows],
        labels,
        epochs=24,
        lr=0.001,
        seed=seed,
        progress=progress,
    )
    return hybrid.eval()


def embed_all(embedder: Embedder, texts: Sequence[str], *, progress: bool) -> NDArray[np.float32]:
    """Embed texts of similar length together, since a batch is padded to its longest."""
    order = np.argsort([len(text) for text in texts])
    batches = np.split(order, range(32, len(texts), 32))
    bar = tqdm(batches, "embedding", unit="batch", disable=not progress)
    vectors = np.concatenate([embedder([texts[i] for i in rows]) for rows in bar])
    return vectors[np.argsort(order)]
