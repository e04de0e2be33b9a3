"""A tape in Chrome's Trace Event Format."""

import heapq
from collections.abc import Iterator, Mapping, Sequence

from msgflux.basics.internal import printable
from msgflux.records import Entry
from msgflux.records.internal import CallLog
from msgflux.values.internal import fact, spec_text


def chrome_trace(log: CallLog) -> dict[str, object]:
    # Times count from the start, as microseconds since the epoch would lose their fractions.
    origin = min((entry.start_ns for entry in log.entries), default=0)
    # A call that was still running has no duration, so it is drawn to the end of the tape.
    last = max((entry.start_ns + entry.duration_ns for entry in log.entries), default=0)
    ends = {
        entry.id: last if entry.status == "running" else entry.start_ns + entry.duration_ns
        for entry in log.entries
    }
    placed = list(_on_tracks(log.entries, ends))
    events = [_metadata("process_name", 1, name=f"tape {printable(log.id[:8])}")]
    for track in sorted({track for _, track in placed}):
        events.append(_metadata("thread_name", track, name="calls"))
        events.append(_metadata("thread_sort_index", track, sort_index=track))
    events += [
        {
            "ph": "X",
            "name": printable(entry.name),
            "cat": entry.status,
            "pid": 1,
            "tid": track,
            "ts": (entry.start_ns - origin) / 1000,
            "dur": (ends[entry.id] - entry.start_ns) / 1000,
            "args": _arguments(entry),
        }
        for entry, track in placed
    ]
    about = _texts({**log.metadata, "tape": log.id, "start_ns": origin, "dropped": log.dropped})
    return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": about}


def _on_tracks(entries: Sequence[Entry], ends: Mapping[int, int]) -> Iterator[tuple[Entry, int]]:
    """Slices on one track must nest. So a call lies under its parent, or else on a free track."""
    # For each call's id: its track, and the start and end of the time still free under it.
    room: dict[int | None, tuple[int, int, int]] = {}
    busy: list[tuple[int, int]] = []  # a heap of (when a track becomes free, that track)
    free: list[int] = []  # a heap of tracks
    for entry in sorted(entries, key=lambda entry: entry.start_ns):
        start, end = entry.start_ns, ends[entry.id]
        track, since, until = room.get(entry.parent_id, (0, 0, 0))
        if track and since <= start and end <= until:
            room[entry.parent_id] = track, end, until
        else:
            while busy and busy[0][0] < start:
                heapq.heappush(free, heapq.heappop(busy)[1])
            track = heapq.heappop(free) if free else len(busy) + 1
            heapq.heappush(busy, (end, track))
        room[entry.id] = track, start, end
        yield entry, track


def _metadata(kind: str, track: int, **args: object) -> dict[str, object]:
    return {"ph": "M", "name": kind, "pid": 1, "tid": track, "args": args}


def _arguments(entry: Entry) -> dict[str, object]:
    fields = {
        "id": entry.id,
        "parent_id": entry.parent_id,
        "path": entry.path,
        "status": entry.status,
        "inputs": ", ".join(f"{spec.name}: {spec_text(spec)}" for spec in entry.inputs),
        "outputs": ", ".join(map(spec_text, entry.outputs)),
        "error": entry.error and str(entry.error),
        "grad_norm": entry.grad_norm,
    }
    known = {name: value for name, value in fields.items() if value is not None}
    return {**_texts(known), "attributes": _texts(entry.attributes)}


def _texts(fields: Mapping[str, object]) -> dict[str, str]:
    """Other readers of JSON refuse NaN and lone surrogates, and round large integers."""
    return {printable(key): printable(fact(value, 2_000)) for key, value in fields.items()}
