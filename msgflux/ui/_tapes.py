"""Opens the tapes of one folder for the viewer, singly or two side by side."""

import functools
import itertools
import os
import shlex
from typing import Any

from starlette.datastructures import QueryParams

from msgflux.errors import TapeError
from msgflux.records import Entry
from msgflux.records.internal import CallLog, read_into
from msgflux.store.internal import is_tape_name
from msgflux.views.internal import CallDifference, Summary, Viewer, call_differences, summary_of

_DIFFERENCES = 100


class TapeGoneError(TapeError):
    """The folder has no such file, or no longer."""


class OpenTape:
    """A list needs only its summary, so its viewer is made when a page asks."""

    def __init__(self, path: str) -> None:
        self.log = CallLog()
        self.damage = read_into(self.log, path)
        self.summary = summary_of(self.log)

    @functools.cached_property
    def viewer(self) -> Viewer:
        return Viewer(self.log, lazy=True)


class Tapes:
    """It keeps the last few in memory, since the viewer asks for their large values one by one."""

    def __init__(self, folder: str, within: str, why_gone: str) -> None:
        self._why_gone = why_gone
        self._folder, self._within = folder, os.path.join(os.path.realpath(within), "")
        self._real_folder = os.path.realpath(folder)
        self._read = functools.lru_cache(4)(lambda path, *stamp: OpenTape(path))

    def is_inside(self, name: str) -> bool:
        """A link may lead out of the folder."""
        path = os.path.join(self._real_folder, name)
        return (os.path.realpath(path) if os.path.islink(path) else path).startswith(self._within)

    def open(self, name: str) -> OpenTape:
        path = os.path.join(self._folder, name)
        is_named = is_tape_name(name) and name == os.path.basename(name) and "\0" not in name
        if not (is_named and self.is_inside(name) and os.path.isfile(path)):
            raise TapeGoneError(f"The folder has no tape {name}. {self._why_gone}")
        status = os.stat(path)
        return self._read(path, status.st_mtime_ns, status.st_size)

    def page(self, name: str) -> dict[str, Any]:
        tape = self.open(name)
        path = shlex.quote(os.path.abspath(os.path.join(self._folder, name)))
        can_replay = tape.log.values and tape.summary.status in ("ok", "error", "cancelled")
        return {
            **row_of(name, tape.summary),
            "viewer": tape.viewer.data(),
            "damage": tape.damage,
            "replay": f"msgflux replay {path} package.module:pipeline" if can_replay else None,
        }

    def ask(self, query: QueryParams) -> object:
        """The viewer's own questions."""
        question = dict(query)
        return self.open(question.pop("file", "")).viewer.answer(question)

    def comparison(self, first: str, second: str) -> dict[str, Any]:
        logs = self.open(first).log, self.open(second).log
        values = all(log.values for log in logs)
        found = call_differences(logs[0].entries, logs[1].entries, values=values)
        # No call runs inside one that a tape answered.
        real = (one for one in found if not any(caller.replayed for caller in one.callers or ()))
        # As in `msgflux diff`, what was cancelled is more likely an effect than a cause.
        some = sorted(itertools.islice(real, _DIFFERENCES), key=lambda one: one.cancelled)
        return {
            "sides": [self.page(first), self.page(second)],
            "hasValues": values,
            "differences": [_difference(one, *logs) for one in some],
            "hasMore": next(real, None) is not None,
        }


def row_of(name: str, tape: Summary) -> dict[str, Any]:
    """What a page says of a tape outside the viewer. JavaScript counts time in milliseconds."""
    shown = ("id", "name", "status", "request", "answer", "tokens")
    return {
        "file": name,
        **{field: getattr(tape, field) for field in shown},
        "label": tape.metadata.get("request_id", tape.id[:8])[:100],
        "time": tape.start_ns // 10**6,
        "duration": tape.duration_ns,
    }


def _difference(found: CallDifference, first: CallLog, second: CallLog) -> dict[str, Any]:
    """A side that lacks the call opens at its caller."""
    callers: tuple[Entry | None, ...] = found.callers or (None, None)
    entries = found.recorded or callers[0], found.actual or callers[1]
    where, *texts = found.difference
    return {
        "place": found.place(first, second),
        "where": where,
        "texts": texts,
        "calls": [entry and str(entry.id) for entry in entries],
    }
