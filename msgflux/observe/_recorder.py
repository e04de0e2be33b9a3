"""Keeps the tapes of the requests that someone will ask about."""

import os
from collections.abc import Callable
from contextvars import ContextVar, Token

from msgflux.basics.internal import count, number
from msgflux.bridge.internal import restore
from msgflux.observe._disclosure import Disclosure
from msgflux.observe._keep import KeepRule, kind_of, kind_of_failures
from msgflux.observe._long_calls import LongCalls, Request
from msgflux.records.internal import DURABLE_RUN, BoundedLog, CallLog, durable_run
from msgflux.replay.internal import in_evaluation
from msgflux.runtime import Call, ForwardHooks
from msgflux.runtime.internal import tracked
from msgflux.store.internal import BLOCK, Folder, Writer
from msgflux.values import Redactor

_TAPE_BYTES = 32 * 2**20  # that one request may hold, unless an eighth of `max_bytes` is more


class FlightRecorder(ForwardHooks):
    """Stores a tape of each outermost call that failed, was cancelled, was slow or passes `keep`.

    It also stores a sample of the rest. A thread writes the files, so a request does not wait for
    the disk. Up to 2,000 tapes, or about 64 MiB, wait for it. When that queue or the folder is
    full, the commonest kind of tape is dropped first. A process that exits or gets SIGTERM writes
    the queue first. Several processes may share a folder.

    Args:
        directory: Where the files go. It is made if need be. They are their owner's alone, unless
            the folder is shared with a group.
        sample: The share of the other calls to store, from 0 to 1.
        slower_than: Store calls that took longer than this many seconds.
        keep: Given an outermost call that has ended, says whether to store it.
        values: Add arguments, outputs, events and exception messages, as a replay needs.
        error_messages: Add exception messages alone.
        redact: What to leave out. `None` means the default policy.
        max_bytes: Recordings are deleted to keep their total under this, starting with the oldest
            of the commonest kind.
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
        self._rule = KeepRule(sample, slower_than, keep)
        self._show = Disclosure(values, error_messages, redact)
        self._writer = Writer(Folder(directory, count("max_bytes", max_bytes, BLOCK)))
        self._tape_bytes = max(_TAPE_BYTES, max_bytes // 8)
        self._long_calls = LongCalls(self._store_part)
        self._closed = False
        self._request: ContextVar[Request | None] = ContextVar("msgflux.request", default=None)
        self._running: dict[int, Request] = {}  # by the id of each call in one
        self._tokens: dict[int, Token[Request | None]] = {}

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
        """Start an entry, on a new tape if the call is outermost."""
        request = self._request.get()
        log = None if request is None else request.log
        if request is None or log is None:  # background work may outlive its request
            if self._closed or in_evaluation.get():
                return
            self._writer.expect()
            show = self._show
            log = BoundedLog(show.values, show.messages, show.policy, self._tape_bytes)
            self._tokens[call.id] = self._request.set(request := Request(tracked(call), log))
        self._running[call.id] = request
        log.begin(tracked(call))

    def on_forward_end(self, call: Call) -> None:
        """Finish an entry. If the call is outermost, store its tape or drop it."""
        request = self._running.pop(call.id, None)
        if request is None or (log := request.log) is None:
            return
        log.end(call := tracked(call))
        had_failure = self._long_calls.on_end(call, request)
        if call is not request.call:
            log.keep_within_bounds()
            return
        request.call = request.log = None
        restore(self._tokens.pop(call.id))
        if self._closed:
            return
        if had_failure and call.status != "error":
            kind = kind_of_failures(log.entries, request.stored_ns)
        elif reason := self._rule.reason(call):
            kind = kind_of(call, reason, log.entries)
        else:
            return
        if call.parent is None:  # otherwise, several tapes may share the trace
            log.id = call.trace_id
        self._writer.put(kind, lambda: _finished(call, log))

    def _on_event(self, call: Call, type: str, data: object) -> None:
        if (log := self._log_of(call)) is not None:
            log.event(tracked(call), type, data)
            log.keep_within_bounds()

    def _log_of(self, call: Call) -> BoundedLog | None:
        request = self._running.get(call.id)
        return None if request is None else request.log

    def _store_part(self, request: Request, since_ns: int) -> None:
        call, log = request.call, request.log
        if call is not None and log is not None and not self._closed:
            kind = kind_of_failures(log.entries, since_ns)
            self._writer.put(kind, lambda: _finished(call, log.part(since_ns)))


def _finished(call: Call, log: CallLog) -> CallLog:
    log.close()
    run = {} if (run_id := durable_run.get()) is None else {DURABLE_RUN: run_id}
    log.metadata = {"trace_id": call.trace_id, **log.snapshots.plain({**run, **call.metadata})}
    return log
