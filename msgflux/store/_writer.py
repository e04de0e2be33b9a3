"""The bounded queue between requests and the disk."""

import logging
import threading
from collections.abc import Callable

from msgflux.bridge.internal import start_thread
from msgflux.records.internal import CallLog
from msgflux.store._backlog import Backlog
from msgflux.store._folder import Folder
from msgflux.store._shutdown import shutdown


class Writer:
    """Its thread lives only while there is work. `shutdown` makes the process wait for it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.reset()
        shutdown.register(self)

    def reset(self) -> None:
        """A forked child leaves the parent's tapes to the parent."""
        self.lost = 0
        self._changed = threading.Condition(shutdown.lock)
        self._backlog = Backlog()
        self._working = self._expecting = False
        self._folder.forget()

    def expect(self) -> None:
        """Note that a request has begun. By the first, a server has installed its handlers."""
        if not self._expecting:
            self._expecting = True
            shutdown.watch()

    def put(self, kind: str, build: Callable[[], CallLog]) -> None:
        """Queue a tape, unless the queue is full and no kind in it is commoner.

        Args:
            kind: Any text that tapes which tell the same story share. It must hold no data.
            build: Returns the tape, which must change no more. It is called at once or never.
        """
        shutdown.watch()
        with shutdown.uninterrupted():
            with self._changed:
                admitted = self._backlog.admits(kind)
            dropped = self._add(kind, build()) if admitted else 1
        shutdown.wait_if_stopping()
        if dropped:
            self._lose("tapes come faster than they can be written", dropped)

    def flush(self, timeout: float | None) -> bool:
        with self._changed:
            goal = self._backlog.added
            limit = None if timeout is None else min(timeout, threading.TIMEOUT_MAX)
            return self._changed.wait_for(lambda: not self._backlog.holds_any_of_first(goal), limit)

    def _add(self, kind: str, tape: CallLog) -> int:
        with self._changed:
            dropped = self._backlog.add(kind, tape, tape.size)
            idle, self._working = not self._working, True
            shutdown.busy(self)
        if idle:
            self._start()
        return dropped

    def _start(self) -> None:
        main = threading.main_thread()
        if main.is_alive() or threading.current_thread() is not main:
            try:
                shutdown.guard()
                start_thread("msgflux-recorder", self._drain)
                return
            except RuntimeError:
                pass
        self._drain()  # Python is exiting: it would start no thread, or wait for none

    def _drain(self) -> None:
        while True:
            with self._changed:
                if not self._backlog:
                    self._working = False
                    shutdown.idle(self)
                    return
                kind, tape = self._backlog.next()
            try:
                self._folder.store(kind, tape)
            except Exception as error:
                self._lose(f"{type(error).__name__}: {error}")
            with self._changed:
                self._backlog.finish(kind)
                shutdown.progressed()
                self._changed.notify_all()

    def _lose(self, reason: str, count: int = 1) -> None:
        with self._changed:
            first = not self.lost
            self.lost += count
        if first:
            logging.getLogger("msgflux").warning(
                "The flight recorder lost a tape for %s (%s). Later losses are only counted, "
                "in its `lost`.",
                self._folder.path,
                reason,
            )
