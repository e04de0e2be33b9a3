"""How the time of `msgflux stats` grows with the number of tapes.

Each tape has 11 calls. The command runs in this process, so that start-up does not flatter the
larger folder. The figures are processor time per tape: a ratio of 1 is linear growth. In each of 5
rounds the larger folder is read once and the smaller ten times, since a short run escapes a busy
machine's slow spells more often than a long one. Each figure is the mean of all rounds.
"""

import contextlib
import io
import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row
from msgflux.cli import main


def fill(folder: Path, tapes: int) -> None:
    pipeline = nn.Sequential(
        nn.Retry(lambda n: range(n)), nn.Map(lambda x: x * x), lambda x: sum(x)
    )
    folder.mkdir()
    for index in range(tapes):
        if index < 100:
            with mf.Tape() as tape:
                pipeline(6)
            tape.save(folder / f"{index}.jsonl")
        else:
            shutil.copyfile(folder / f"{index % 100}.jsonl", folder / f"{index}.jsonl")


def seconds_per_tape(folder: Path, tapes: int) -> float:
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main(["stats", "--json", str(folder)])
    seconds = time.process_time() - start
    assert sum(row["count"] for row in json.loads(printed.getvalue())["paths"]) == 11 * tapes
    return seconds / tapes


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folders = [(Path(scratch, str(tapes)), tapes) for tapes in (10_000, 1_000)]
        for folder in folders:
            fill(*folder)
        seconds_per_tape(*folders[1])  # to warm up
        times = [
            [fmean(seconds_per_tape(path, n) for _ in range(10_000 // n)) for path, n in folders]
            for _ in range(5)
        ]
    large, small = map(fmean, zip(*times, strict=True))
    yield Row("`stats` for each of 10,000 tapes", "for each of 1,000", large, small, target=1.25)
