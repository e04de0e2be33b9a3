"""How searching, indexing and evaluating grow with the number of tapes.

Each row compares a large folder with a small one, per search or per tape. A tape is an agent's
one turn. Each search opens the store anew and reads the tape that it finds, in a folder that has
not changed, but for the row in which a file has just come. The evaluation runs the unchanged agent,
eight at a time. It fails if more than twice that many tapes are ever in memory.
"""

import statistics
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

import msgflux as mf
from benchmarks import Row, compare
from benchmarks._folders import RARE, desk, fill
from msgflux.evals import evaluate
from msgflux.observe import TapeStore

SMALL, LARGE, LIMIT = 10_000, 100_000, 8


def indexing(folder: Path, count: int) -> float:
    start = time.process_time()
    assert len([*TapeStore(folder).find(limit=1)]) == 1
    return (time.process_time() - start) / count


def finding(folder: Path, count: int, by: str, *, changed: bool = False) -> Callable[[], None]:
    wanted = f"r{count // 2}"
    search = {"id": {"where": {"request_id": wanted}}, "word": {"text": RARE}}[by]

    def find() -> None:
        if changed:
            folder.touch()
        [tape] = TapeStore(folder).find(**search)
        assert tape.metadata["request_id"] == wanted

    return find


def evaluating(folder: Path, count: int) -> tuple[float, int]:
    """The CPU time for each tape, and the most tapes that were in memory at once."""
    held, most = weakref.WeakSet[mf.Tape](), 0

    def tapes() -> Iterator[mf.Tape]:
        nonlocal most
        for tape in TapeStore(folder).find(limit=count):
            held.add(tape)
            most = max(most, len(held))
            yield tape

    start = time.process_time()
    report = evaluate(desk(), tapes(), lambda output, tape: 1, limit=LIMIT, progress=False)
    assert len(report.same) == count
    return (time.process_time() - start) / count, most


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as top:
        sizes = [(fill(Path(top, str(count)), count), count) for count in (LARGE, SMALL)]
        yield Row("indexing one of 100,000 tapes", "of 10,000", *(indexing(*one) for one in sizes))
        time.sleep(3)  # the index trusts a folder once it has been still for two seconds
        for by, work in (("id", "finding a request by its id"), ("word", "by a rare word")):
            sides = [finding(*one, by) for one in sizes]
            yield compare(f"{work}, among 100,000", "10,000", *sides, pick=statistics.median)
        (short, few), (long, many) = (evaluating(sizes[1][0], n) for n in (1_000, 10_000))
        sides = [finding(*one, "id", changed=True) for one in sizes]
        yield compare("by its id, when the folder has just changed", "10,000", *sides, repeats=10)
    yield Row("evaluating one of 10,000 tapes", "of 1,000", long, short)
    yield Row("the most tapes in memory then", "of 1,000", many, few, unit="tapes")
    assert max(few, many) <= 2 * LIMIT
