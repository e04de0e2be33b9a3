"""Which failures tell the same story, in any process that runs the same code.

A kind holds no data, or each failure of a storm would be a rare one. That rules out an error's
message, and the name of a `traced` block, which is often made from a URL or an id.
"""

import traceback
from collections.abc import Iterable, Iterator, Mapping

from msgflux.basics.internal import is_internal
from msgflux.records._entry import Entry


def failure_kind(entry: Entry, by_id: Mapping[int, Entry], error: BaseException | None) -> str:
    """The step that failed, which tells apart steps that share their code, and how it failed.

    There is no `error` for a call that was cancelled, or that failed in another process.
    """
    step = _step(entry, by_id)
    if error is not None:
        return " ".join([step, *sorted(_origins(error))])
    return f"{step} {'cancelled' if entry.error is None else entry.error.type}"


def failures_since(entries: Iterable[Entry], since_ns: int) -> Iterator[tuple[str, Entry]]:
    """The entries of a `BoundedLog` that failed or were cancelled since then, with their kinds."""
    for entry in entries:
        if entry._kind is not None and entry.start_ns + entry.duration_ns >= since_ns:
            yield entry._kind, entry


def _step(entry: Entry, by_id: Mapping[int, Entry]) -> str:
    """Its path, without the part that comes from a block."""
    block: Entry | None = entry
    while block is not None and block.module_id is not None:
        block = None if block.parent_id is None else by_id.get(block.parent_id)
    return entry.path.removeprefix("" if block is None else block.path)


def _origins(error: BaseException) -> set[str]:
    """The types of an error, its causes and its members, and the lines that they passed."""
    found, todo, seen = set(), [error], set()
    while todo:
        if id(error := todo.pop()) in seen:
            continue
        seen.add(id(error))
        found.add(f"{type(error).__module__}.{type(error).__qualname__}{_http_status(error)}")
        for frame, line in traceback.walk_tb(error.__traceback__):
            if not is_internal(frame):
                found.add(f"{frame.f_code.co_qualname}:{line}")
        if error.__cause__ is not None:
            todo.append(error.__cause__)
        if isinstance(error, BaseExceptionGroup):
            todo += error.exceptions
    return found


def _http_status(error: BaseException) -> str:
    """Each library has its own name for it. A number that is no status may be data."""
    fields = vars(error)
    answered = getattr(fields.get("response"), "status_code", None)
    for status in (answered, *map(fields.get, ("status", "status_code", "code"))):
        if isinstance(status, int) and 100 <= status < 600:
            return str(int(status))
    return ""
