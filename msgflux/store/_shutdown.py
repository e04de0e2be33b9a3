"""Keeps the process from ending while tapes wait: at exit, and for a bounded time at SIGTERM."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Protocol
from weakref import WeakSet

from msgflux.bridge.internal import reset_after_fork, start_thread

try:
    from msgflux.store import _sigterm
except ImportError:  # Windows, where SIGTERM cannot be caught, or a Python without ctypes
    _sigterm = None  # type: ignore[assignment]

# After a SIGTERM, the seconds to wait for one tape, and for all. Kubernetes and gunicorn allow 30.
_STALL, _PATIENCE = 5, 20
_POLL = 0.05


class _Writer(Protocol):
    def reset(self) -> None: ...


class _Shutdown:
    """There is one in a process. Writers tell it when they are busy.

    Their threads are daemons, since a disk may hang. While any is busy there is a guard thread,
    which is not. So Python waits for it at exit, even in a `multiprocessing` child, which skips
    `atexit`.

    Attributes:
        lock: Shared by all writers, so that there is no order in which to take locks.
    """

    def __init__(self) -> None:
        self._trap = _sigterm.Trap(self._on_spring) if _sigterm else None
        self._install = _sigterm.MainThreadCall(self._install_handlers) if _sigterm else None
        self._writers: WeakSet[_Writer] = WeakSet()
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        # Re-entrant, because the collector may end an abandoned call while it is held.
        self.lock = threading.RLock()
        self._idle = threading.Condition(self.lock)
        self._busy: set[_Writer] = set()
        self._guarded = self._stopping = False
        self._progress = self._patience = 0.0
        self._postponed: list[Callable[[], object]] | None = None
        for writer in list(self._writers):
            writer.reset()

    def register(self, writer: _Writer) -> None:
        """Reset a writer in each forked child, once there is a new lock for it to take."""
        self._writers.add(writer)
        self.watch()

    def watch(self) -> None:
        """Get ready for SIGTERM. Servers install their handlers late, so call this often."""
        if self._trap is None or self._install is None:
            return
        handler = _sigterm.new_handler()
        if handler or self._trap.can_connect():
            self._install()
        server = getattr(handler, "__self__", None)
        if not self._stopping and getattr(server, "should_exit", False) is True:
            self._begin_stopping()  # uvicorn has had the signal already

    def busy(self, writer: _Writer) -> None:
        with self.lock:
            if not self._busy:
                self.progressed()
                self._set_trap()
            self._busy.add(writer)

    def progressed(self) -> None:
        self._progress = monotonic()

    def idle(self, writer: _Writer) -> None:
        with self.lock:
            self._busy.discard(writer)
            if not self._busy:
                if self._trap:
                    self._trap.clear()
                self._idle.notify_all()

    def guard(self) -> None:
        """Start the guard thread if there is none. It raises RuntimeError if none can be had."""
        with self.lock:
            guarded, self._guarded = self._guarded, True
        if not guarded:
            try:
                start_thread("msgflux-recorder-guard", self._guard, daemon=False)
            except RuntimeError:
                self._guarded = False
                raise

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Handle SIGTERM only after the block, or the handler would wait for half-done work."""
        if self._postponed is not None or threading.current_thread() is not threading.main_thread():
            yield
            return
        postponed = self._postponed = []
        try:
            yield
        finally:
            self._postponed = None
            for handle in postponed:
                handle()

    def wait_if_stopping(self) -> None:
        """Once the application has had SIGTERM, it may end at any time with no further notice."""
        if not self._stopping:
            return
        with self.lock:
            deadline = monotonic() + self._patience
            while self._busy and (left := min(deadline, self._progress + _STALL) - monotonic()) > 0:
                self._idle.wait(left)
            self._patience = min(self._patience, deadline - monotonic())

    def _begin_stopping(self) -> None:
        if not self._stopping:  # a repeated signal buys a hung disk no time
            self.progressed()
        self._stopping, self._patience = True, _PATIENCE

    def _install_handlers(self) -> None:
        if self._trap:
            with suppress(ValueError):  # only the main interpreter has signals
                self._trap.connect()
                _sigterm.precede_handler(self._write_then)

    def _write_then(self, proceed: Callable[[], object]) -> None:
        if self._postponed is not None and threading.current_thread() is threading.main_thread():
            self._postponed.append(lambda: self._write_then(proceed))
            return
        try:
            self._begin_stopping()
            self.wait_if_stopping()
        finally:
            proceed()

    def _on_spring(self) -> None:
        signal.alarm(_PATIENCE + _STALL)  # Python runs, so the trap's own alarm would be too early
        self._write_then(self._end_process)

    def _end_process(self) -> None:
        with self.lock:  # or the trap could be set again
            if self._trap:
                self._trap.end_process()

    def _set_trap(self) -> None:
        if self._trap:
            with suppress(OSError):  # with no descriptors left, tapes are still worth queueing
                self._trap.set()

    def _guard(self) -> None:
        with self.lock:
            while True:
                if self._trap and self._trap.sprung():
                    self._on_spring()
                if self._stopping and not threading.main_thread().is_alive():
                    self.wait_if_stopping()
                    break
                if not self._busy:
                    break
                self.watch()  # the application may install a handler at any time, or remove one
                self._set_trap()
                self._idle.wait(_POLL)
            self._guarded = False


shutdown = _Shutdown()
