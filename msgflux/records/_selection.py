"""Which entries of a long run to keep, when not all of them can be."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgflux.records._entry import Entry, children_of, subtree, values_of
from msgflux.records._kinds import failures_since
from msgflux.records._log import ENTRY_BYTES
from msgflux.values.internal import Snapshots

_FAILURE_BYTES = 4 * 2**20
_RECENT_BYTES, _RECENT = 2**20, 100


class Selection:
    """The calls that are running, the failures, and the latest calls, each with those around it.

    Args:
        entries: In the order in which they began.
        snapshots: New ones, whose pool comes to count the values of the entries that are kept.
        since_ns: Failures that ended before this time count as any other call.

    Attributes:
        kept: By id.
        cut: The ids of those that lack a call inside them.
    """

    def __init__(self, entries: Sequence[Entry], snapshots: Snapshots, since_ns: int = 0) -> None:
        self.kept: dict[int, Entry] = {}
        self._by_id, self._snapshots = {entry.id: entry for entry in entries}, snapshots
        for entry in entries:
            if entry.status == "running":
                self._keep(entry)
        self._keep_within(_FAILURE_BYTES, _failures(entries, since_ns))
        self._keep_within(_RECENT_BYTES, itertools.islice(reversed(entries), _RECENT))
        self.cut: set[int | None] = set()
        for entry in reversed(entries):
            if entry.id not in self.kept or entry.id in self.cut:
                self.cut.add(entry.parent_id)

    def _keep_within(self, room: int, entries: Iterable[Entry]) -> None:
        """The first is kept whatever its size."""
        most = self._size() + room
        for entry in entries:
            self._keep(entry)
            if self._size() > most:
                break

    def _keep(self, entry: Entry | None) -> None:
        while entry is not None and entry.id not in self.kept:
            self.kept[entry.id] = entry
            self._weigh(entry)
            entry = None if entry.parent_id is None else self._by_id.get(entry.parent_id)

    def _weigh(self, entry: Entry) -> None:
        self._snapshots.of([entry.attributes, entry._kind, entry.error and [*entry.error]])
        for name, data in values_of(entry).items():
            if name != "events" or entry.status != "running":  # those are not kept
                self._snapshots.pool.count(data)

    def _size(self) -> int:
        return ENTRY_BYTES * len(self.kept) + self._snapshots.pool.size


def _failures(entries: Sequence[Entry], since_ns: int) -> Iterator[Entry]:
    """The latest of each kind, then the calls inside those, then the one before of each kind..."""
    kinds: dict[str, list[Entry]] = defaultdict(list)
    for kind, entry in failures_since(reversed(entries), since_ns):
        kinds[kind].append(entry)
    children = children_of(entries)
    for rank in itertools.zip_longest(*kinds.values()):
        failures = [entry for entry in rank if entry is not None]
        yield from failures
        for failure in failures:
            yield from subtree(failure, children)
