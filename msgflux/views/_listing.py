"""Any number of tapes, one to a line."""

from collections.abc import Iterable, Iterator

from msgflux.basics.internal import printable
from msgflux.records.internal import CallLog
from msgflux.views._text import duration, key_values, padded, width_of


def listing(logs: Iterable[tuple[str, CallLog]]) -> Iterator[str]:
    """A line for each file's name and log, oldest first. It keeps none of the logs."""
    rows = [cells for _, cells in sorted(_row(file, log) for file, log in logs)]
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    for cells in rows:
        yield "  ".join([*map(padded, cells[:-1], widths), cells[-1]]).rstrip()


def _row(file: str, log: CallLog) -> tuple[int, list[str]]:
    """When the tape began, and its cells. Several outermost calls count as one run."""
    roots = [entry for entry in log.entries if entry.parent_id is None]
    start = min((entry.start_ns for entry in roots), default=0)
    end = max((entry.start_ns + entry.duration_ns for entry in roots), default=0)
    statuses = {entry.status for entry in roots}
    status = next(
        (s for s in ("error", "cancelled", "waiting", "running", "ok") if s in statuses), "empty"
    )
    time = "-" if status in ("running", "empty") else duration(end - start)
    name = roots[0].name if roots else "-"
    if len(roots) > 1:
        name += f" +{len(roots) - 1:,}"
    metadata = "  ".join(key_values(log.metadata.items(), log.policy))
    return start, [printable(file), status, f"{time:>8}", printable(name), metadata]
