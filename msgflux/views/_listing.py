"""Any number of tapes, one to a line."""

from collections.abc import Iterable, Iterator

from msgflux.basics.internal import printable
from msgflux.values.internal import DEFAULT_POLICY
from msgflux.views._summary import Summary
from msgflux.views._text import duration, key_values, padded, width_of


def listing(tapes: Iterable[tuple[str, Summary]]) -> Iterator[str]:
    """A line for each file's name and summary."""
    rows = [_cells(file, summary) for file, summary in tapes]
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    for cells in rows:
        yield "  ".join([*map(padded, cells[:-1], widths), cells[-1]]).rstrip()


def _cells(file: str, tape: Summary) -> list[str]:
    time = "-" if tape.status in ("running", "empty") else duration(tape.duration_ns)
    metadata = "  ".join(key_values(tape.metadata.items(), DEFAULT_POLICY))
    return [printable(file), tape.status, f"{time:>8}", printable(tape.name), metadata]
