"""Counts and times for each path, over any number of tapes."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TypedDict

from msgflux.basics.internal import printable
from msgflux.records.internal import CallLog
from msgflux.views._text import counted, duration, padded, width_of
from msgflux.views._timing import self_times


class _Row(TypedDict):
    """One path and name, as `msgflux stats --json` prints it."""

    path: str
    name: str
    count: int
    errors: int
    cancelled: int
    p50_ns: int | None
    p95_ns: int | None
    self_ns: int


class _Calls:
    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.durations = array("q")
        self.self_ns = 0

    def row(self, path: str, name: str) -> _Row:
        ordered = sorted(self.durations)
        return {
            "path": path,
            "name": name,
            "count": self.statuses.total(),
            "errors": self.statuses["error"],
            "cancelled": self.statuses["cancelled"],
            "p50_ns": percentile(ordered, 50),
            "p95_ns": percentile(ordered, 95),
            "self_ns": self.self_ns,
        }


class Statistics:
    """Keeps eight bytes for each call, and none of the tapes."""

    def __init__(self) -> None:
        self.tapes = self.skipped = self.dropped = 0
        # By name as well, since a wrapper shares its step's path.
        self._calls: dict[tuple[str, str], _Calls] = defaultdict(_Calls)

    def add(self, log: CallLog) -> None:
        self.tapes += 1
        self.dropped += log.dropped
        own = self_times(log.entries)
        for entry in log.entries:
            calls = self._calls[entry.path, entry.name]
            calls.statuses[entry.status] += 1
            if entry.status != "running" and not entry.replayed:
                calls.durations.append(entry.duration_ns)
                calls.self_ns += own[entry.id]

    def summary(self) -> dict[str, object]:
        totals = {"tapes": self.tapes, "skipped": self.skipped, "dropped": self.dropped}
        return {**totals, "paths": self._rows()}

    def table(self) -> Iterator[str]:
        rows = self._rows()
        calls = sum(row["count"] for row in rows)
        totals = [counted(self.tapes, "tape"), counted(calls, "call")]
        if self.dropped:
            totals.append(f"{self.dropped:,} more dropped")
        if self.skipped:
            totals.append(f"{counted(self.skipped, 'file')} skipped")
        yield ", ".join(totals)
        whole = sum(row["self_ns"] for row in rows) or 1
        cells = [["path", "name", "count", "errors", "p50", "p95", "self", "share"]]
        for row in rows:
            times = (row["p50_ns"], row["p95_ns"], row["self_ns"])
            cells.append(
                [
                    printable(row["path"]) or "(root)",
                    printable(row["name"]),
                    f"{row['count']:,}",
                    f"{row['errors']:,}",
                    *("-" if ns is None else duration(ns) for ns in times),
                    f"{row['self_ns'] / whole:.0%}",
                ]
            )
        widths = [min(max(map(width_of, column)), 60) for column in zip(*cells, strict=True)]
        for line in cells:
            names = map(padded, line[:2], widths)
            yield "  ".join([*names, *map(str.rjust, line[2:], widths[2:])])

    def _rows(self) -> list[_Row]:
        rows = (calls.row(path, name) for (path, name), calls in self._calls.items())
        return sorted(rows, key=lambda row: (-row["self_ns"], row["path"], row["name"]))


def percentile(ordered: list[int], percent: int) -> int | None:
    """By nearest rank, so that it is a time that some call really took."""
    return ordered[(len(ordered) * percent - 1) // 100] if ordered else None
