"""Keeps the tapes of the requests that someone will ask about."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Callable
from typing import Any

from msgflux.basics.internal import count, is_async, number
from msgflux.bridge.internal import reset_after_fork
from msgflux.errors import UsageError
from msgflux.observe._disclosure import Disclosure
from msgflux.observe._draft import Draft
from msgflux.observe._notes import SIZED, Note, note_inside, note_outermost
from msgflux.runtime import Call, ForwardHooks
from msgflux.runtime.internal import Scope
from msgflux.store.internal import BLOCK, Folder, Writer
from msgflux.tape import Tape
from msgflux.tape.internal import log_of
from msgflux.values import Redactor


class _Dice(random.Random):
    """Apart from the global generator, so that sampling disturbs no seeded program."""

    def reset(self) -> None:
        self.seed()


_dice = _Dice()
reset_after_fork(_dice)


class FlightRecorder(ForwardHooks):
    """Stores a tape of each outermost call that failed, was slow or is wanted, and of a sample.

    A thread writes the files, so a request never waits for the disk. Up to 2,000 tapes, or about
    64 MiB, wait for it; any more are counted in `lost`. A process that exits normally writes them
    first. Several processes may share a folder.

    Args:
        directory: Where the files go. It is made if need be.
        sample: The share of the other calls to store, from 0 to 1.
        slower_than: Store calls that took longer than this many seconds.
        keep: Given an outermost call that has ended, says whether to store it.
        values: Add arguments, outputs, events and exception messages, as a replay needs.
        error_messages: Add exception messages alone.
        redact: What to leave out. `None` means the default policy.
        max_bytes: The oldest recordings are deleted to keep their total under this.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        sample: float = 0.01,
        slower_than: float | None = None,
        keep: Callable[[Call], object] | None = None,
        values: bool = False,
        error_messages: bool = False,
        redact: Redactor | None = None,
        max_bytes: int = 256 * 2**20,
    ) -> None:
        if keep is not None and (not callable(keep) or is_async(keep)):
            raise UsageError("keep= takes a plain function of a call: keep=lambda call: ...")
        self._keep = keep
        self._sample = number("sample", sample, 0, 1)
        self._slow = math.inf if slower_than is None else number("slower_than", slower_than) * 1e9
        self._show = Disclosure(values, error_messages, redact)
        self._writer = Writer(Folder(directory, count("max_bytes", max_bytes, BLOCK)))
        self._closed = False
        # Notes pass these methods by, and a subclass that has its own must see every call.
        self._takes_notes = not values and all(
            getattr(type(self), method) is getattr(FlightRecorder, method)
            for method in ("on_forward_begin", "on_forward_end")
        )

    @property
    def lost(self) -> int:
        """How many tapes this process should have stored, but could not. The first is logged."""
        return self._writer.lost

    def flush(self, *, timeout: float | None = None) -> bool:
        """Wait until the tapes so far are written or lost. This blocks the calling thread.

        Args:
            timeout: The most seconds to wait.

        Returns:
            Whether that happened in time.
        """
        return self._writer.flush(None if timeout is None else number("timeout", timeout))

    def close(self) -> None:
        """Record no more, and flush."""
        self._closed = True
        self.flush()

    def on_forward_begin(self, call: Call) -> None:
        """Note the call, on a new tape if it is outermost."""
        draft = call._inherited.get(self)
        if draft is None or draft.closed:  # background work may outlive its request
            if self._closed:
                return
            draft = self._draft()
            draft.adopt(call)
            alone = call.parent is None and call._observers == (self,)
            if alone and self._takes_notes and call.module is not None:
                note_inside(draft, call)
        draft.begin(call)

    def on_forward_end(self, call: Call) -> None:
        """Note the end. If the call is outermost, store its tape or drop it."""
        draft = call._inherited.get(self)
        if draft is None:
            return
        if (draft.eager or type(call.output) in SIZED) and not draft.closed:
            draft.end(call)
        if call.id == draft.root:
            try:
                if not self._closed and self._wants(call, draft):
                    self._store(call, draft.tape())
            finally:
                draft.close()

    def _note(
        self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], scope: Scope
    ) -> Note | None:
        if self._closed or self._keep is not None:  # `keep` is given the outermost `Call`
            return None
        return note_outermost(self._draft, module, args, kwargs, scope)

    def _draft(self) -> Draft:
        return Draft(self, self._show, -1 if _dice.random() < self._sample else self._slow)

    def _on_event(self, call: Call, type: str, data: Any) -> None:
        if self._show.values and (log := self._log_of(call)) is not None:
            log.event(call, type, data)

    def _log_of(self, call: Call) -> Any:
        draft = call._inherited.get(self)
        return None if draft is None or draft.closed else log_of(draft.tape())

    def _wants(self, call: Call, draft: Draft) -> bool:
        return (
            call.status == "error"
            or call.duration_ns > draft.patience
            or (self._keep is not None and bool(self._keep(call)))
        )

    def _store(self, call: Call, tape: Tape) -> None:
        log_of(tape).close()
        tape.metadata = {"trace_id": call.trace_id, **log_of(tape).snapshots.plain(call.metadata)}
        if call.parent is None:  # otherwise, several tapes may share the trace
            tape.id = call.trace_id
        self._writer.put(log_of(tape))
