"""Whether the flight recorder keeps every rare error in a storm of equal ones. It fails if not.

20,000 requests fail in one way, each with its own message, as fast as one thread can make them.
40 that fail in four other ways are spread among them, and 10 more were stored before the storm.
Nothing is flushed, and the folder holds about 200 tapes, so both it and the queue overflow.

The row compares the CPU time of a request in the storm, on its own thread, with that of the same
request under a recorder whose queue has room.
"""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row
from msgflux.observe import FlightRecorder, find_tapes

STORM, DURING, BEFORE, CALM = 20_000, 40, 10, 1_000
RARE = (KeyError, ValueError, TypeError, ZeroDivisionError)


def fail(error: Exception) -> None:
    raise error


pipeline = nn.Sequential(lambda error: error, fail)


def request(recorder: FlightRecorder, error: type[Exception], n: int) -> None:
    metadata = {"rare": error in RARE, "request": n}
    with mf.ExecutionContext(hooks=[recorder], metadata=metadata), suppress(error):
        pipeline(error(f"request {n}"))


def seconds_each(recorder: FlightRecorder, common: int, rare: int) -> float:
    start = time.thread_time()
    for n in range(common):
        request(recorder, ConnectionError, n)
        if rare and n % (common // rare) == 0:
            request(recorder, RARE[n * rare // common % len(RARE)], n)
    seconds = time.thread_time() - start
    recorder.close()
    return seconds / (common + rare)


def rows() -> Iterator[Row]:
    logging.getLogger("msgflux").setLevel(logging.ERROR)  # common tapes are meant to be lost
    with tempfile.TemporaryDirectory() as folder:
        calm = seconds_each(FlightRecorder(folder, max_bytes=2**20), CALM, BEFORE)
        storm = seconds_each(FlightRecorder(folder, max_bytes=2**20), STORM, DURING)
        kept = len(list(find_tapes(folder, rare=True)))
        assert kept == BEFORE + DURING, f"{kept} of {BEFORE + DURING} rare errors were kept"
        assert list(find_tapes(folder, rare=False)), "the storm itself left no tape"
    yield Row(f"a request in a storm of {STORM:,} errors", "with room in the queue", storm, calm)
