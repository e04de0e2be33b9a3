"""Gives a live call what its recorded one gave: events, changes to arguments, and an outcome."""

import threading
from collections.abc import Callable
from typing import Any, NoReturn

import anyio

from msgflux.autodiff.internal import grad_scope
from msgflux.basics.internal import Json
from msgflux.bridge.internal import Mode
from msgflux.effects.internal import label_of
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.records import Entry
from msgflux.records.internal import decisions_of, values_of
from msgflux.replay._history import History
from msgflux.replay._inputs import comparable
from msgflux.replay._stops import Unanswerable, lack_in
from msgflux.replay._types import Rebuilder
from msgflux.runtime.internal import TrackedCall, decide, emit_in, is_listening
from msgflux.values.internal import VERBATIM, change_in_place, encode, is_close, tagged


class Answers:
    """The answers of one replay. `stop` ends the replay with an error.

    Attributes:
        gave_redacted: What first gave out a value with a redacted part, if anything has.
    """

    def __init__(
        self, history: History, rebuild: Rebuilder, stop: Callable[[ReplayMismatch], NoReturn]
    ) -> None:
        self.gave_redacted: str | None = None
        self._history, self._rebuild, self._stop = history, rebuild, stop
        self._lock = threading.RLock()
        rebuild.on_redacted_read = lambda: self.note_redacted("a response's header")

    async def outcome(self, entry: Entry, call: TrackedCall, mode: Mode) -> Any:
        self._rebuild.unsearched.append(call.module)
        await mode.checkpoint()
        if (size := decisions_of(entry).get("batch_size")) is not None:
            decide(batch_size=size)  # so a tape of this run shows why no step ran
        await self._repeat_events(entry, mode)
        self._repeat_changes(entry, call)
        values = values_of(entry)
        if entry.status == "ok" or "output" in values:
            return self._decode(entry, values.get("output"))
        error = self._decode(entry, values.get("error"))
        if not isinstance(error, BaseException):
            why = f"The error of {entry.name} is not on the tape. Record it again."
            self._stop(Unanswerable(why, entry.path))
        error.add_note("This error was replayed from a tape.")
        raise error

    async def wait_to_be_cancelled(self, entry: Entry, mode: Mode) -> None:
        """Returns if nothing cancels it."""
        await self._repeat_events(entry, mode)
        await mode.settle(anyio.sleep(entry.duration_ns / 1e9 + 1), f"The replay of {entry.name}")

    def unless_rounded(self, entry: Entry, output: Any) -> Any:
        """The recorded result of a `Batch`, if that of its one item differs only by rounding."""
        if entry.status != "ok" or grad_scope.get().recording is not None:
            return output
        recorded = values_of(entry).get("output")
        ours, theirs = comparable(recorded), comparable(encode(output, VERBATIM))
        if ours == theirs or any(tagged(recorded, "missing")) or not is_close(ours, theirs):
            return output
        self._rebuild.learn(output)
        return self._decode(entry, recorded)

    async def _repeat_events(self, entry: Entry, mode: Mode) -> None:
        inside = self._history.inside(entry) if is_listening() else ()
        events = (event for one in inside for event in values_of(one).get("events", ()))
        for _, type, snapshot in sorted(events, key=lambda event: event[0]):
            if (lack := lack_in(snapshot, "An event")) is not None:
                self._stop(Unanswerable(lack, entry.path))
            await emit_in(mode, self._decode(entry, snapshot), type)

    def _repeat_changes(self, entry: Entry, call: TrackedCall) -> None:
        arguments = dict[int | str, Any]([*enumerate(call.args), *call.kwargs.items()])
        for name, snapshot in values_of(entry).get("changed", ()):
            try:
                self._rebuild.learn(arguments.get(name))
                value = self._decode(entry, snapshot)
                change_in_place(arguments.get(name), value, f"an argument of {entry.name}")
            except TapeError as error:
                self._stop(Unanswerable(str(error), entry.path))

    def _decode(self, entry: Entry, snapshot: Json) -> Any:
        with self._lock:
            if any(tagged(snapshot, "redacted")):
                self.note_redacted(label_of(entry.name, entry.path))
            try:
                return self._rebuild(snapshot)
            except TapeError as error:
                self._stop(Unanswerable(str(error), entry.path))

    def note_redacted(self, source: str) -> None:
        self.gave_redacted = self.gave_redacted or source
