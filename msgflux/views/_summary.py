"""What a list of tapes says of each."""

from typing import NamedTuple

from msgflux.records.internal import CallLog
from msgflux.views._text import as_text

STATUSES = ("error", "cancelled", "waiting", "running", "ok")  # a tape has the first that fits


class Summary(NamedTuple):
    """It is plain JSON data. Several outermost calls count as one run.

    Attributes:
        status: One of `STATUSES`, or `"empty"`.
        error: The type of the error that ended it, if one did.
        metadata: Each value as text.
    """

    id: str
    name: str
    status: str
    error: str | None
    start_ns: int
    duration_ns: int
    metadata: dict[str, str]


def summary_of(log: CallLog) -> Summary:
    roots = [entry for entry in log.entries if entry.parent_id is None]
    start = min((entry.start_ns for entry in roots), default=0)
    end = max((entry.start_ns + entry.duration_ns for entry in roots), default=0)
    statuses = {entry.status for entry in roots}
    name = roots[0].name if roots else "-"
    return Summary(
        id=log.id,
        name=f"{name} +{len(roots) - 1:,}" if len(roots) > 1 else name,
        status=next((status for status in STATUSES if status in statuses), "empty"),
        error=next((entry.error.type for entry in reversed(roots) if entry.error), None),
        start_ns=start,
        duration_ns=end - start,
        metadata={str(key): as_text(value) for key, value in log.metadata.items()},
    )
