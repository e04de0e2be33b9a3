"""Serve tickets, learn from their tapes in a second process, and swap the new router in.

python examples/learn_from_feedback.py                                     # the bundled sample
python examples/learn_from_feedback.py --train train.csv --test test.csv   # columns: text, category
python examples/learn_from_feedback.py learn TAPES [LABELS] OLD NEW        # the second process
"""

import argparse
import csv
import itertools
import logging
import math
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import anyio
import numpy as np

import msgflux as mf
import msgflux.nn as nn
from features import BUCKETS, feature_server
from msgflux.errors import MsgfluxError, ReplayMismatch, TapeError
from msgflux.http import HTTP
from msgflux.observe import FlightRecorder, TapeStore
from msgflux.optim import Adam
from tickets import Ticket, TicketFileError, category_of, read_splits
from triage import SAMPLE, Router, train

log = logging.getLogger("feedback")


class RemoteRouter(nn.Module):
    """The router of triage.py, from its checkpoint, with its features fetched from a service."""

    def __init__(self, checkpoint: str | Path, url: str = "http://features.invalid") -> None:
        super().__init__()
        self.categories: list[str] = []
        self.register_buffer("categories", self.categories)
        self.load(checkpoint, strict=False)  # the categories first: they set the classifier's size
        self.features = HTTP(url)
        self.classifier = Router(self.categories, buckets=BUCKETS).classifier
        self.load(checkpoint)
        self.eval()

    def forward(self, text: str) -> mf.Tensor:
        ngrams = self.features("POST", "/ngrams", json={"text": text}).json()
        logits: mf.Tensor = self.classifier([np.array(ngrams, np.int64)])
        return logits


class Desk(nn.Module):
    """The live pipeline: it names a ticket's category."""

    def __init__(self, router: RemoteRouter) -> None:
        super().__init__()
        self.router = router

    async def aforward(self, text: str) -> str:
        router = self.router  # read once, so that a request sees one router even across a swap
        logits = await router.acall(text)
        return router.categories[logits.value().argmax()]


async def serve(
    desk: Desk,
    texts: Sequence[str],
    recorder: FlightRecorder | None = None,
    *,
    halfway: Callable[[], object] = lambda: None,
) -> dict[str, str]:
    """Answer the texts, eight at a time. Return each request's id and answer, in their order."""
    answers = {uuid.uuid4().hex: "" for _ in texts}
    waiting = enumerate(zip(answers, texts, strict=True), 1)
    hooks = [] if recorder is None else [recorder]

    async def work(requests: Iterator[tuple[int, tuple[str, str]]]) -> None:
        for number, (request_id, text) in requests:
            with mf.ExecutionContext(hooks=hooks, metadata={"request_id": request_id}):
                answers[request_id] = await desk.acall(text)
            if number == math.ceil(len(texts) / 2):
                halfway()

    for _ in range(0, len(texts), 1000):
        requests = itertools.islice(waiting, 1000)
        async with anyio.create_task_group() as tasks:
            for _ in range(8):
                tasks.start_soon(work, requests)
        if recorder is not None:  # it would sooner drop tapes than delay a request; we want all
            await anyio.to_thread.run_sync(recorder.flush)
    return answers


class Lesson(NamedTuple):
    """A recorded call of the router, and the index of the category that was right."""

    tape: mf.Tape
    entry: mf.Entry
    label: int


def lessons_from(tapes: Iterable[mf.Tape], router: RemoteRouter) -> list[Lesson]:
    """A lesson from each tape and the category in its feedback. It says what it leaves out."""
    lessons, unknown = [], set()
    for tape in tapes:
        request_id = tape.metadata.get("request_id")
        category = category_of(str(tape.feedback["category"]))
        entry = next((e for e in tape.entries if e.name == router.name and e.status == "ok"), None)
        if category not in router.categories:
            unknown.add(category)
        elif entry is None:
            log.warning(f"request {request_id} is left out: the router did not answer it")
        else:
            try:
                tape.replay(router, entry=entry)  # so that one odd tape cannot end a long training
            except (TapeError, ReplayMismatch) as error:
                log.warning(f"request {request_id} is left out: {error}")
            else:
                lessons.append(Lesson(tape, entry, router.categories.index(category)))
    if unknown:
        log.warning(f"the router lacks some categories, such as {min(unknown)!r}")
    # Requests that run at once begin in no fixed order, and the training should be repeatable.
    return sorted(lessons, key=lambda lesson: (str(lesson.entry.args), lesson.label))


def learn(
    router: RemoteRouter, lessons: Sequence[Lesson], *, epochs: int = 4, lr: float = 0.04
) -> None:
    """Replay each lesson on today's weights, inside a gradient tape, and step."""
    optimizer = Adam(router.parameters(), lr=lr)
    rng = np.random.default_rng(0)
    per_epoch = min(max(math.ceil(len(lessons) / 128), 10), len(lessons))
    batches = [
        [lessons[i] for i in indices]
        for _ in range(epochs)
        for indices in np.array_split(rng.permutation(len(lessons)), per_epoch)
    ]
    router.train()
    for step, batch in enumerate(batches):
        with mf.Tape(grad=True, max_entries=0) as gradients:  # it needs no log of the calls
            logits = np.concatenate([one.tape.replay(router, entry=one.entry) for one in batch])
            labels = np.array([one.label for one in batch])
            loss = nn.functional.cross_entropy(logits, labels, label_smoothing=0.05)
        optimizer.lr = lr * (1 - step / len(batches))
        optimizer.zero_grad()
        gradients.backward(loss)
        optimizer.step()
    router.eval()


def second_process(tapes: Path, labels: Path | None, old: Path, new: Path) -> None:
    """Make a new checkpoint from an old one, with only tapes and their feedback."""
    mf.manual_seed(0)
    router = RemoteRouter(old)
    if labels is not None:
        command = [sys.executable, "-m", "msgflux", "feedback", "--", str(tapes), str(labels)]
        if subprocess.run(command).returncode:
            sys.exit(1)  # it has said why
    labelled = [t for t in TapeStore(tapes).find(has_feedback=True) if "category" in t.feedback]
    lessons = lessons_from(labelled, router)
    if not lessons:
        sys.exit(f"error: no label in {tapes} has both a tape and a category that the router knows")
    learn(router, lessons)
    router.save(new)
    print(f"learned from {len(lessons)} of {len(labelled)} labels")


def accuracy(answers: Mapping[str, str], tickets: Sequence[Ticket]) -> float:
    right = sum(a == t.category for a, t in zip(answers.values(), tickets, strict=True))
    return right / len(tickets)


def first_process(tickets: Sequence[Ticket], test: Sequence[Ticket], folder: Path) -> None:
    """Start from a tenth of the tickets, serve the rest, and take in what is learned from them."""
    tapes, labels = folder / "tapes", folder / "labels.csv"
    old, new = folder / "old.safetensors", folder / "new.safetensors"
    shuffled = [tickets[i] for i in np.random.default_rng(0).permutation(len(tickets))]
    tenth = math.ceil(len(tickets) / 10)
    known, traffic = shuffled[:tenth], shuffled[tenth:]
    questions = [ticket.text for ticket in test]

    mf.manual_seed(0)
    first = Router((ticket.category for ticket in tickets), buckets=BUCKETS)
    train(first, known, progress=False)
    first.save(old)

    recorder = FlightRecorder(tapes, sample=1, values=True)
    with feature_server() as url:
        desk = Desk(RemoteRouter(old, url))
        before = accuracy(anyio.run(serve, desk, questions), test)
        print(f"accuracy after training on {tenth} tickets: {before:.3f}")
        served = anyio.run(serve, desk, [ticket.text for ticket in traffic], recorder)
    recorder.close()
    print(f"served {len(served)} tickets, and lost {recorder.lost} tapes")
    print("the feature service has stopped", flush=True)

    with labels.open("w", newline="", encoding="utf-8") as file:  # days later, from the staff
        rows = zip(served, (ticket.category for ticket in traffic), strict=True)
        csv.writer(file).writerows([("request_id", "category"), *rows])
    subprocess.run([sys.executable, __file__, "learn", tapes, labels, old, new], check=True)

    with feature_server(url):
        router = RemoteRouter(new, url)
        busy = anyio.run(
            lambda: serve(desk, questions[:500], halfway=lambda: setattr(desk, "router", router))
        )
        print(f"swapped the router in the middle of {len(busy)} requests, all answered")
        after = accuracy(anyio.run(serve, desk, questions), test)
    print(f"accuracy after feedback: {after:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Teach a ticket router from recorded requests.")
    parser.add_argument("--train", type=Path, metavar="CSV", help="columns: text, category")
    parser.add_argument("--test", type=Path, metavar="CSV", help="the same columns")
    second = parser.add_subparsers(dest="command").add_parser("learn", help="only learn")
    second.add_argument("tapes", type=Path, help="a flight recorder's folder")
    second.add_argument(
        "labels", type=Path, nargs="?", help="a CSV to import: request_id, category"
    )
    second.add_argument("old", type=Path, help="the checkpoint to start from")
    second.add_argument("new", type=Path, help="the checkpoint to write")
    args = parser.parse_args()
    if (args.train is None) != (args.test is None):
        parser.error("give both --train and --test, or neither for the bundled sample")
    logging.basicConfig(format="%(levelname)s %(message)s")
    try:
        if args.command == "learn":
            second_process(args.tapes, args.labels, args.old, args.new)
            return
        splits = read_splits(args.train or SAMPLE / "train.csv", args.test or SAMPLE / "test.csv")
        with tempfile.TemporaryDirectory() as folder:
            first_process(*splits, Path(folder))
    except (TicketFileError, MsgfluxError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
