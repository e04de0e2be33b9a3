"""How tapes, logs and printing grow with what they are given.

Each row compares a large case with a small one. The conversation has answers of 750 characters,
and is on one tape with values. The loop handles messages of 10 kB under a `FlightRecorder` with
values, and its memory is the peak that `tracemalloc` sees. The logged text is JSON full of URLs.
It fails if the larger conversation's file is over 20 times the smaller's, or memory is not flat.
"""

import contextlib
import json
import logging
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row, compare
from msgflux.agents import Agent, Conversation
from msgflux.observe import FlightRecorder, LoggingHooks
from msgflux.testing import ScriptedModel


class Loop(nn.Module):
    def __init__(self) -> None:
        self.step = nn.Lambda(str.upper)

    def forward(self, count: int) -> None:
        for n in range(count):
            self.step(f"{n} {'word ' * 2_000}")


def conversation(turns: int, folder: str) -> tuple[int, float]:
    """The bytes of its file, and the CPU time to record and save it."""
    model = ScriptedModel(lambda messages: f"Answer {len(messages):6}. " * 50)
    agent, history, path = Agent(model), Conversation(), Path(folder, "chat.jsonl")
    start = time.process_time()
    with mf.Tape(values=True) as tape:
        for turn in range(turns):
            agent(f"Question {turn}", conversation=history)
    tape.save(path)
    seconds = time.process_time() - start
    assert len(mf.Tape.load(path).entries[-1].args[0]) == 2 * turns - 1
    return path.stat().st_size, seconds


def peak_of_loop(messages: int, folder: str) -> int:
    tracemalloc.start()
    try:
        with mf.ExecutionContext(hooks=[FlightRecorder(folder, values=True, sample=0)]):
            Loop()(messages)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def logging_of(count: int) -> Callable[[], object]:
    text = json.dumps([{"id": n, "url": "https://a.example/?b=c"} for n in range(count)])
    logger = logging.Logger("growth")
    logger.addHandler(logging.NullHandler())
    hooks, step = LoggingHooks(logger, values=True), nn.Lambda(len)

    def log() -> None:
        with mf.ExecutionContext(hooks=[hooks]):
            step(text)

    return log


def printing_of(depths: Iterable[int]) -> Callable[[], object]:
    with mf.Tape() as tape:
        for depth in depths:
            with contextlib.ExitStack() as blocks:
                for _ in range(depth):
                    blocks.enter_context(mf.traced("a"))
    return tape.__str__


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        (small, short), (large, long) = (conversation(turns, folder) for turns in (20, 200))
        early, late = (peak_of_loop(messages, folder) for messages in (2_000, 20_000))
    yield Row("the file of a conversation of 200 turns", "20 turns", large, small, unit="B")
    yield Row("recording and saving it", "20 turns", long, short)
    yield Row("peak memory in a loop of 20,000 messages", "2,000", late, early, unit="B")
    yield compare("logging a text of 5 MB", "50 kB", logging_of(100_000), logging_of(1_000))
    deep, shallow = printing_of([2_000]), printing_of([200] * 10)
    yield compare("printing 2,000 nested calls", "ten times 200", deep, shallow, repeats=20)
    assert large <= 20 * small
    assert late <= 1.1 * early
