"""Train a ticket router through the tape, then serve it in an async pipeline.

python examples/triage.py                                     # the bundled sample
python examples/triage.py --train train.csv --test test.csv   # columns: text, category
python examples/triage.py --embedder Xenova/all-MiniLM-L6-v2  # with a pretrained encoder
"""

import argparse
import io
import logging
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio

import msgflux as mf
import msgflux.nn as nn
from accounts import AccountLookup, account_server
from embedder import Embedder, EmbedderError
from hybrid import HybridRouter, add_embedder
from tickets import Ticket, TicketFileError, read_splits
from training import fit

SAMPLE = Path(__file__).parent / "data"
log = logging.getLogger("triage")


class Router(nn.Module):
    """Score each text against each category, from its hashed words and parts of words."""

    blocking = False  # it takes well under a millisecond, so `acall` needs no thread

    def __init__(
        self,
        categories: Iterable[str],
        *,
        buckets: int = 2**15,
        width: int = 64,
        dropout: float = 0.3,
    ) -> None:
        super().__init__()
        self.categories = sorted(set(categories))
        self.register_buffer("categories", self.categories)  # saved with the weights
        self.ngrams = nn.HashedNGrams(buckets)
        bag = nn.EmbeddingBag(buckets, width, mode="mean")
        bag.weight.assign(bag.weight.value() * 0.01)  # so that unseen words add little noise
        self.classifier = nn.Sequential(
            bag,
            nn.Dropout(dropout),
            nn.Linear(width, len(self.categories)),
        )

    def forward(self, texts: list[str]) -> mf.Tensor:
        logits: mf.Tensor = self.classifier(self.ngrams(texts))
        return logits


def train(
    router: Router,
    tickets: Sequence[Ticket],
    *,
    epochs: int = 12,
    lr: float = 0.01,
    seed: int = 0,
    progress: bool = True,
) -> None:
    """Fit the router to the tickets, and leave it in evaluation mode."""
    if not tickets:
        raise ValueError("there are no tickets to train on")
    if unknown := {ticket.category for ticket in tickets} - set(router.categories):
        raise ValueError(f"the router lacks the categories {sorted(unknown)}; build it with them")
    features = router.ngrams([ticket.text for ticket in tickets])  # once, not in every epoch
    labels = [router.categories.index(ticket.category) for ticket in tickets]
    fit(
        router.classifier,
        lambda rows: [features[i] for i in rows],
        labels,
        epochs=epochs,
        lr=lr,
        seed=seed,
        progress=progress,
    )
    router.eval()


@dataclass(frozen=True)
class Decision:
    """Where a ticket goes, and whether it jumps the queue."""

    category: str
    priority: bool


class Triage(nn.Module):
    """The pipeline: an HTTP call and a trained model, called in the same way."""

    def __init__(self, router: Router | HybridRouter, lookup: AccountLookup) -> None:
        super().__init__()
        self.router = router
        self.lookup = lookup

    async def aforward(self, text: str, user_id: str, *, urgent: bool = False) -> Decision:
        account = await self.lookup.acall(user_id)
        logits = await self.router.acall([text])
        category = self.router.categories[logits.value().argmax()]
        return Decision(category, priority=urgent or account["plan"] == "premium")


def flag_urgent(
    module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A pre-hook may change a call. This one adds `urgent`, unless the caller has set it."""
    text = args[0] if args else kwargs["text"]
    urgent = re.search(r"\b(urgent(ly)?|asap|immediately)\b", text, re.IGNORECASE) is not None
    return args, {"urgent": urgent, **kwargs}


class StepLogger(mf.ForwardHooks):
    """An observer sees every call in a run, and cannot change it."""

    def on_forward_end(self, call: mf.Call) -> None:
        log.info("%s: %s in %.2f ms", call.path or "triage", call.status, call.duration_ns / 1e6)


async def serve(triage: Triage, texts: Sequence[str], *, workers: int = 32) -> list[Decision]:
    """Put the texts through one shared pipeline, `workers` at a time."""
    waiting = enumerate(texts)
    decisions: dict[int, Decision] = {}

    async def work() -> None:
        for i, text in waiting:
            decisions[i] = await triage.acall(text, user_id=f"user-{i}")

    async with anyio.create_task_group() as tasks:
        for _ in range(workers):
            tasks.start_soon(work)
    return [decisions[i] for i in range(len(texts))]


async def demonstrate(router: Router | HybridRouter, tickets: Sequence[Ticket]) -> None:
    """Serve the tickets, show one request in full, and print the accuracy."""
    with account_server() as url:
        async with AccountLookup(url) as lookup:
            triage = Triage(router, lookup)
            triage.register_forward_pre_hook(flag_urgent)
            decisions = await serve(triage, [ticket.text for ticket in tickets])

            print(f"\nOne request: {tickets[0].text!r}", flush=True)
            with mf.ExecutionContext(hooks=[StepLogger()]), mf.Tape() as tape:
                decision = await triage.acall(tickets[0].text, user_id="user-0")
            print(f"\n{tape}\n\n{decision}\n")

    right = sum(d.category == t.category for d, t in zip(decisions, tickets, strict=True))
    print(f"served {len(tickets)} tickets, and routed {right} correctly")
    print(f"accuracy: {right / len(tickets):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a ticket router, then serve it.")
    parser.add_argument("--train", type=Path, metavar="CSV", help="columns: text, category")
    parser.add_argument("--test", type=Path, metavar="CSV", help="the same columns")
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the batches")
    parser.add_argument(
        "--embedder",
        type=Embedder,
        metavar="NAME_OR_FOLDER",
        help="an ONNX sentence encoder, from Hugging Face or a folder",
    )
    args = parser.parse_args()
    if (args.train is None) != (args.test is None):
        parser.error("give both --train and --test, or neither for the bundled sample")
    if args.seed < 0:
        parser.error("--seed must be 0 or more")
    logging.basicConfig(format="%(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every console can show every ticket
        sys.stdout.reconfigure(errors="replace")

    try:
        train_set, test_set = read_splits(
            args.train or SAMPLE / "train.csv", args.test or SAMPLE / "test.csv"
        )
        if args.embedder is not None:
            args.embedder([train_set[0].text])  # so that a wrong name fails before the training
    except (TicketFileError, EmbedderError) as error:
        sys.exit(f"error: {error}")

    mf.manual_seed(args.seed)
    router = Router(ticket.category for ticket in train_set)
    print(f"{len(train_set)} training tickets in {len(router.categories)} categories", flush=True)
    train(router, train_set, seed=args.seed)
    if args.embedder is None:
        anyio.run(demonstrate, router, test_set)
    else:
        hybrid = add_embedder(router, args.embedder, train_set, seed=args.seed)
        anyio.run(demonstrate, hybrid, test_set)


if __name__ == "__main__":
    main()
