"""Notices a call that goes on for long after a failure inside it, as a worker's loop does.

A cancelled call counts as a failure, since that is how a caller's timeout ends it.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from msgflux.bridge.internal import reset_after_fork, start_thread
from msgflux.records.internal import BoundedLog
from msgflux.runtime.internal import TrackedCall, log_failure

LONG = 60  # seconds; also the least time between two parts of one call's tape
_LOOKS = 12  # in that time


@dataclass(slots=True)
class Request:
    """An outermost call and its tape. Both are `None` once it has ended.

    Attributes:
        stored_ns: When the last part of its tape was stored, or 0.
    """

    call: TrackedCall | None
    log: BoundedLog | None
    stored_ns: int = 0


class LongCalls:
    """A thread looks on while any call has had a failure inside it, since that call may sit idle.

    Args:
        store: Stores the part of a request's tape that came after a time.
    """

    def __init__(self, store: Callable[[Request, int], None]) -> None:
        self._store = store
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._going_on: dict[int, tuple[TrackedCall, Request]] = {}  # by the call's id
        self._looking = threading.Lock()  # held for as long as the thread lives

    def on_end(self, call: TrackedCall, request: Request) -> bool:
        """Returns whether the call was a long one, with a failure inside it not yet stored."""
        went_on = self._going_on.pop(call.id, None) is not None and call.duration_ns >= LONG * 1e9
        if call.status == "ok" and not went_on:
            return False
        caller = call.parent
        while caller is not None and caller.status != "running":  # a task may outlive its caller
            caller = caller.parent
        if call is not request.call and (caller := caller or request.call) is not None:
            self._going_on[caller.id] = caller, request
            self._start()
        return went_on

    def _start(self) -> None:
        if self._looking.acquire(blocking=False):
            try:
                start_thread("msgflux-recorder-long-calls", self._look_on)
            except RuntimeError:  # Python is exiting
                self._looking.release()

    def _look_on(self) -> None:
        while self._going_on:
            time.sleep(LONG / _LOOKS)
            self._store_what_is_due()
        self._looking.release()
        if self._going_on:  # one was added meanwhile
            self._start()

    def _store_what_is_due(self) -> None:
        due = {}
        for key, (call, request) in self._going_on.copy().items():
            now = call.trace.now_ns()
            if request.log is None or call.status != "running":
                self._going_on.pop(key, None)
            elif now - max(call.start_ns, request.stored_ns) >= LONG * 1e9:
                self._going_on.pop(key, None)
                due[id(request)] = request, now
        for request, now in due.values():
            since_ns, request.stored_ns = request.stored_ns, now
            try:
                self._store(request, since_ns)
            except Exception:
                log_failure("The flight recorder could not store a part of a long call")
