"""Threads that are kept for the next call. The thread limit is enforced before they are asked.

A hop through anyio's pool costs three turns of the loop and a limiter that is not needed here.
Its threads, like those of `concurrent.futures`, also keep a process from exiting while one of
them hangs.

Waking a thread costs more than many a call does. So one is woken at a time, and it wakes the next
before it starts to work. Quick calls are then done by few threads, and slow ones get one each.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from msgflux.bridge._fork import reset_after_fork
from msgflux.bridge._variables import start_thread

_IDLE_SECONDS = 10

_Work = tuple[Callable[[], object], Callable[[], object]]
_Wakeups = SimpleQueue[None]


class _Workers:
    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._queue: deque[_Work] = deque()
        self._idle: list[_Wakeups] = []  # newest last, so that the rest can retire
        self._waking = False  # whether a thread is on its way. A race only wakes one too many

    def submit(self, work: Callable[[], object], then: Callable[[], object]) -> None:
        """Neither may raise. By the time `then` is called, the thread can be given more work."""
        self._queue.append((work, then))
        self._wake_one()

    def _wake_one(self) -> None:
        if self._waking:
            return
        try:
            self._waking = True
            try:
                self._idle.pop().put(None)
            except IndexError:
                start_thread("msgflux worker", self._serve)
        except BaseException:
            self._waking = False
            raise

    def _serve(self) -> None:
        wakeups = _Wakeups()
        while True:
            self._waking = False
            taken = self._take(wakeups)
            while taken is not None:
                work, then = taken
                del taken
                work()
                del work
                taken = self._take(wakeups)
                then()
                del then
            if not self._wait_for_work(wakeups):
                return

    def _take(self, wakeups: _Wakeups) -> _Work | None:
        try:
            taken = self._queue.popleft()
        except IndexError:
            self._idle.append(wakeups)
            return None
        if self._queue:
            with suppress(RuntimeError):  # no more threads are to be had; this one will come back
                self._wake_one()
        return taken

    def _wait_for_work(self, wakeups: _Wakeups) -> bool:
        """False if the thread is no longer needed."""
        try:
            wakeups.get(timeout=_IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # or else it is about to be woken
                self._idle.remove(wakeups)
                return False
            wakeups.get()
        return True


workers = _Workers()
