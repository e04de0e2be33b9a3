"""Where the time of a tape's calls went."""

import math
from collections.abc import Iterable, Sequence

from msgflux.records import Entry
from msgflux.records.internal import children_of


def self_times(entries: Sequence[Entry]) -> dict[int, int]:
    """For each entry's id, the nanoseconds of its span during which no child was running."""
    children = children_of(entries)
    return {
        entry.id: entry.duration_ns - time_covered(children.get(entry.id, ()), entry)
        for entry in entries
    }


def time_covered(entries: Iterable[Entry], within: Entry | None = None) -> int:
    """The nanoseconds during which any of them was running."""
    reached, end = (0, math.inf) if within is None else (within.start_ns, _end(within))
    covered = 0
    for entry in sorted(entries, key=lambda entry: entry.start_ns):
        start, stop = max(entry.start_ns, reached), int(min(_end(entry), end))
        if stop > start:
            covered, reached = covered + stop - start, stop
    return covered


def _end(entry: Entry) -> int:
    return entry.start_ns + entry.duration_ns
