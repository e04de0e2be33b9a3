"""The tapes in a folder, one to a line."""

from collections.abc import Iterator, Sequence

from msgflux.basics.internal import printable
from msgflux.cli._console import note
from msgflux.cli._files import load, reason, tape_files
from msgflux.errors import ArgumentError, TapeError
from msgflux.records.internal import CallLog, read_into
from msgflux.tape import Tape
from msgflux.tape.internal import log_of
from msgflux.views.internal import as_text, columns, duration, facts, padded


def listing(folder: str, where: Sequence[str]) -> Iterator[str]:
    """Oldest first. Each of `where` is a `KEY=VALUE` that the metadata must hold."""
    for condition in where:
        if "=" not in condition:
            raise ArgumentError(f"--where takes KEY=VALUE, such as request_id={condition}.")
    found = []
    for file in tape_files([folder]):
        try:
            if not where or _holds(file, where):
                found.append(_row(file, load(file)))
        except (TapeError, OSError) as error:
            note(f"skipped: {reason(error)}")
    if not found:
        wanted = f" with {' and '.join(where)}" if where else ""
        raise TapeError(f"Found no readable *.jsonl or *.jsonl.gz tape{wanted} in {folder}.")
    rows = [cells for _, cells in sorted(found)]
    widths = [max(map(columns, column)) for column in zip(*rows, strict=True)]
    for cells in rows:
        yield "  ".join([*map(padded, cells[:-1], widths), cells[-1]]).rstrip()


def _holds(file: str, where: Sequence[str]) -> bool:
    header = CallLog()
    read_into(header, file, header_only=True)
    return {f"{key}={as_text(value)}" for key, value in header.metadata.items()}.issuperset(where)


def _row(file: str, tape: Tape) -> tuple[int, list[str]]:
    """When the tape began, and its cells. Several outermost calls count as one run."""
    roots = [entry for entry in tape.entries if entry.parent_id is None]
    start = min((entry.start_ns for entry in roots), default=0)
    end = max((entry.start_ns + entry.duration_ns for entry in roots), default=0)
    statuses = {entry.status for entry in roots}
    status = next((s for s in ("error", "cancelled", "running", "ok") if s in statuses), "empty")
    time = "-" if status in ("running", "empty") else duration(end - start)
    name = roots[0].name if roots else "-"
    if len(roots) > 1:
        name += f" +{len(roots) - 1:,}"
    metadata = "  ".join(facts(tape.metadata.items(), log_of(tape).policy))
    return start, [printable(file), status, f"{time:>8}", printable(name), metadata]
