"""What a list of tapes says of each, and what an overview adds up."""

from collections import defaultdict
from typing import NamedTuple

from msgflux.basics.internal import Json
from msgflux.records import Entry
from msgflux.records.internal import (
    CallLog,
    arguments_of,
    has_values,
    own_usage,
    total_tokens,
    values_of,
)
from msgflux.values.internal import describe, outline
from msgflux.views._origins import origins
from msgflux.views._text import as_text
from msgflux.views._timing import self_times

STATUSES = ("error", "cancelled", "waiting", "running", "ok")  # a tape has the first that fits
_PREVIEW = 200
_STEPS = 50  # a `traced` block's name may be made from data, so a tape may have any number


class Step(NamedTuple):
    """The calls of one path and name: the errors that began in them, their time and tokens."""

    path: str
    name: str
    calls: int
    errors: int
    time: int
    tokens: int


class Summary(NamedTuple):
    """It is plain JSON data. Several outermost calls count as one run.

    Attributes:
        status: One of `STATUSES`, or `"empty"`.
        error: The type of the error that ended it, if one did.
        failure: That error's kind: its type, and the step in which it began.
        metadata: Each value as text.
        request: The start of its arguments.
        answer: The start of its output, or its error.
    """

    id: str
    name: str
    status: str
    error: str | None
    failure: str | None
    start_ns: int
    duration_ns: int
    metadata: dict[str, str]
    request: str
    answer: str
    tokens: int
    steps: list[Step]


def summary_of(log: CallLog) -> Summary:
    roots = [entry for entry in log.entries if entry.parent_id is None]
    start = min((entry.start_ns for entry in roots), default=0)
    end = max((entry.start_ns + entry.duration_ns for entry in roots), default=0)
    name = roots[0].name if roots else "-"
    failed = next((entry for entry in reversed(roots) if entry.error), None)
    began, main = origins(log.entries), main_call(log)
    steps = _steps(log, {origin.id for origin in began.values()})
    return Summary(
        id=log.id,
        name=f"{name} +{len(roots) - 1:,}" if len(roots) > 1 else name,
        status=status_of(log),
        error=None if failed is None or failed.error is None else failed.error.type,
        failure=None if failed is None else _kind(began.get(failed.id, failed)),
        start_ns=start,
        duration_ns=end - start,
        metadata={str(key): as_text(value) for key, value in log.metadata.items()},
        request="" if main is None else _cut(_request(main)),
        answer="" if main is None else _cut(_answer(failed or main)),
        tokens=sum(step.tokens for step in steps),
        steps=steps[:_STEPS],
    )


def status_of(log: CallLog) -> str:
    statuses = {entry.status for entry in log.entries if entry.parent_id is None}
    return next((status for status in STATUSES if status in statuses), "empty")


def main_call(log: CallLog) -> Entry | None:
    """The first call of a module, since a block around it often has no values of its own."""
    calls = (entry for entry in log.entries if entry.module_id is not None or entry.inputs)
    return next(calls, log.entries[0] if log.entries else None)


def _kind(origin: Entry) -> str:
    step = origin.name if origin.module_id is None else origin.path or origin.name
    return f"{origin.error.type if origin.error else origin.status} in {step}"


def _steps(log: CallLog, failed: set[int]) -> list[Step]:
    """Those with errors or tokens first, and then the slowest."""
    own = self_times(log.entries)
    sums: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for entry, usage in own_usage(log.entries):
        added = 1, entry.id in failed, own[entry.id], total_tokens(usage)
        row = sums[entry.path, entry.name]
        row[:] = map(sum, zip(row, added, strict=True))
    steps = [Step(*key, *row) for key, row in sums.items()]
    return sorted(steps, key=lambda step: (not (step.errors or step.tokens), -step.time))


def _request(call: Entry) -> str:
    if not has_values(call):
        return f"{call.name}({', '.join(map(outline, call.inputs))})"
    arguments = [(name, _preview(value)) for name, value in arguments_of(call)[:5]]
    return " · ".join(f"{name}={text}" if at else text for at, (name, text) in enumerate(arguments))


def _answer(call: Entry) -> str:
    if call.status != "ok":
        return str(call.error or "")
    if not has_values(call):
        return ", ".join(map(outline, call.outputs))
    return _preview(values_of(call).get("output"))


def _preview(snapshot: Json) -> str:
    return snapshot[: 2 * _PREVIEW] if isinstance(snapshot, str) else describe(snapshot, _PREVIEW)


def _cut(text: str) -> str:
    return text if len(text) <= _PREVIEW else f"{text[:_PREVIEW]}…"
