"""How the time of a replay grows with the number of external calls.

Each tape is saved and loaded first. Figures are CPU time per call: a ratio of 1 is linear. The
loops give the matcher its hardest case, since all their calls stand at one place.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row

SMALL, LARGE = 1_000, 10_000


class Service(nn.Module):
    external = True
    blocking = False
    calls = 0

    def forward(self, key: int) -> dict[str, int]:
        Service.calls += 1
        return {"key": key, "serial": Service.calls}


class Loop(nn.Module):
    def __init__(self) -> None:
        self.service = Service()

    def forward(self, keys: list[int]) -> list[dict[str, int]]:
        return [self.service(key) for key in keys]


def timer(module: nn.Module, keys: list[int]) -> Callable[[], float]:
    """Record the module, and return what times a replay of it, in seconds for each call."""
    with mf.Tape(values=True) as recording:
        expected = module(keys)
    with tempfile.TemporaryDirectory() as folder:
        recording.save(Path(folder, "run.jsonl"))
        tape = mf.Tape.load(Path(folder, "run.jsonl"))

    def seconds() -> float:
        start = time.process_time()
        output = tape.replay(module)
        elapsed = time.process_time() - start
        assert output == expected  # a real call would have had a new serial number
        return elapsed / len(keys)

    return seconds


def rows() -> Iterator[Row]:
    cases = [
        ("a loop with distinct inputs", Loop(), list(range(LARGE))),
        ("a loop with equal inputs", Loop(), [0] * LARGE),
        ("a Map", nn.Map(Service()), list(range(LARGE))),
    ]
    for name, module, keys in cases:
        large, small = timer(module, keys), timer(module, keys[:SMALL])
        ours, theirs = map(
            statistics.median, zip(*[(large(), small()) for _ in range(5)], strict=True)
        )
        work = f"a replayed call among {LARGE:,}, in {name}"
        yield Row(work, f"among {SMALL:,}", ours, theirs)
