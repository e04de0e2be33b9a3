"""Where the time of a tape's calls went."""

from collections.abc import Sequence

from msgflux.records import Entry
from msgflux.records.internal import children_of


def self_times(entries: Sequence[Entry]) -> dict[int, int]:
    """For each entry's id, the nanoseconds of its span during which no child was running."""
    children = children_of(entries)
    times = {}
    for entry in entries:
        reached, end, own = entry.start_ns, entry.start_ns + entry.duration_ns, entry.duration_ns
        for child in sorted(children.get(entry.id, ()), key=lambda child: child.start_ns):
            start, stop = max(child.start_ns, reached), min(child.start_ns + child.duration_ns, end)
            if stop > start:
                own -= stop - start
                reached = stop
        times[entry.id] = own
    return times
