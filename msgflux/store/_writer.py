"""The bounded queue between requests and the disk."""

import logging
import threading
from collections import deque
from typing import Any

import numpy as np

from msgflux.bridge.internal import reset_after_fork, start_thread
from msgflux.records.internal import CallLog
from msgflux.store._folder import Folder

_MOST_TAPES = 2_000
_MOST_BYTES = 64 * 2**20


class Writer:
    """Its thread lives only while there is work, and is no daemon.

    So Python waits for it at exit, even in a `multiprocessing` child, which skips `atexit`.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        """A forked child leaves the parent's tapes to the parent."""
        self.lost = 0
        # Re-entrant, because the collector may end an abandoned call while it is held.
        self._changed = threading.Condition(threading.RLock())
        self._queue: deque[tuple[CallLog, int]] = deque()
        self._bytes = self._accepted = self._finished = 0
        self._working = False
        self._folder.forget()

    def put(self, tape: CallLog) -> None:
        size = _weight(tape)
        with self._changed:
            waiting = self._accepted - self._finished
            full = waiting >= _MOST_TAPES or (waiting and self._bytes + size > _MOST_BYTES)
            idle = not self._working
            if not full:
                self._queue.append((tape, size))
                self._bytes += size
                self._accepted += 1
                self._working = True
        if full:
            self._lose("tapes come faster than they can be written; lower `sample`, or flush()")
        elif idle:
            self._start()

    def flush(self, timeout: float | None) -> bool:
        with self._changed:
            goal = self._accepted
            limit = None if timeout is None else min(timeout, threading.TIMEOUT_MAX)
            return self._changed.wait_for(lambda: self._finished >= goal, limit)

    def _start(self) -> None:
        main = threading.main_thread()
        if main.is_alive() or threading.current_thread() is not main:
            try:
                start_thread("msgflux-recorder", self._drain, daemon=False)
                return
            except RuntimeError:
                pass
        self._drain()  # Python is exiting: it would start no thread, or wait for none

    def _drain(self) -> None:
        while True:
            with self._changed:
                if not self._queue:
                    self._working = False
                    return
                tape, size = self._queue.popleft()
            try:
                self._folder.store(tape)
            except Exception as error:
                self._lose(f"{type(error).__name__}: {error}")
            with self._changed:
                self._bytes -= size
                self._finished += 1
                self._changed.notify_all()

    def _lose(self, reason: str) -> None:
        with self._changed:
            self.lost += 1
            first = self.lost == 1
        if first:
            logging.getLogger("msgflux").warning(
                "The flight recorder lost a tape for %s (%s). Later losses are only counted, "
                "in its `lost`.",
                self._folder.path,
                reason,
            )


def _weight(tape: CallLog) -> int:
    """Roughly the memory that a tape holds."""
    size = 600 * len(tape.entries)
    todo: list[Any] = [tape.metadata]
    for entry in tape.entries:
        todo += entry.attributes, entry.error, entry._values and entry._values.data
    while todo:
        item = todo.pop()
        size += 50
        if isinstance(item, str | bytes):
            size += len(item)
        elif isinstance(item, dict):
            todo += item.values()
        elif isinstance(item, list | tuple):
            todo += item
        elif isinstance(item, np.ndarray):
            size += item.nbytes
    return size
