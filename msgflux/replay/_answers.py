"""Gives a live call what its recorded one gave: events, and then an output or an error."""

import threading
from collections.abc import Callable
from typing import Any, NoReturn

import anyio

from msgflux.basics.internal import Json
from msgflux.bridge.internal import Mode
from msgflux.errors import MsgfluxError, ReplayMismatch, TapeError
from msgflux.nn import Module
from msgflux.records import Entry
from msgflux.records.internal import decisions_of, values_of
from msgflux.replay._inputs import tagged
from msgflux.replay._recorded import RecordedCalls
from msgflux.replay._refusals import refuse_missing
from msgflux.replay._types import Rebuilder
from msgflux.runtime.internal import decide, emit_in, is_listening


class Answers:
    """The answers of one replay. `stop` ends the replay with an error.

    Attributes:
        gave_redacted: Whether any value so far had a redacted part.
    """

    def __init__(
        self, recorded: RecordedCalls, rebuild: Rebuilder, stop: Callable[[MsgfluxError], NoReturn]
    ) -> None:
        self.gave_redacted = False
        self._recorded, self._rebuild, self._stop = recorded, rebuild, stop
        self._lock = threading.RLock()

    async def outcome(self, entry: Entry, module: Module, mode: Mode) -> Any:
        self._rebuild.unsearched.append(module)
        await mode.checkpoint()
        if (size := decisions_of(entry).get("batch_size")) is not None:
            decide(batch_size=size)  # so a tape of this run shows why no step ran
        await self._repeat_events(entry, mode)
        values = values_of(entry)
        if entry.status == "ok":
            return self._decode(values.get("output"))
        error = self._decode(values.get("error"))
        if not isinstance(error, BaseException):
            self._stop(TapeError(f"The error of {entry.name} is not on the tape. Record it again."))
        error.add_note("This error was replayed from a tape.")
        raise error

    async def wait_to_be_cancelled(self, entry: Entry, path: str, mode: Mode) -> NoReturn:
        await self._repeat_events(entry, mode)
        seconds = entry.duration_ns / 1e9
        await mode.settle(anyio.sleep(seconds + 1), f"The replay of {entry.name}")
        self._stop(
            ReplayMismatch(
                f"{entry.name} at {path!r} was cancelled after {seconds:.3f} s, so the tape has no "
                "result for it, and nothing has cancelled it now. If the whole request was "
                "cancelled, this is as far as it got; resume goes on from here.",
                path,
            )
        )

    async def _repeat_events(self, entry: Entry, mode: Mode) -> None:
        for _, type, snapshot in self._recorded.events(entry) if is_listening() else ():
            await emit_in(mode, self._decode(snapshot), type)

    def _decode(self, snapshot: Json) -> Any:
        with self._lock:
            try:
                refuse_missing(snapshot, "An event")
                self.gave_redacted |= any(tagged(snapshot, "redacted"))
                return self._rebuild(snapshot)
            except TapeError as error:
                self._stop(error)
