"""Threads that are kept for the next call. The thread limit is enforced before they are asked.

A hop through anyio's pool costs three turns of the loop and a limiter that is not needed here.
Its threads, like those of `concurrent.futures`, also keep a process from exiting while one of
them hangs.
"""

import threading
from collections.abc import Callable
from contextvars import Context
from queue import Empty, SimpleQueue

from msgflux.runtime._fork import reset_after_fork

_IDLE_SECONDS = 10

_Work = tuple[Callable[[], object], Callable[[], object]]


class _Workers:
    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._idle: list[SimpleQueue[_Work]] = []  # newest last, so that the rest can retire

    def submit(self, work: Callable[[], object], then: Callable[[], object]) -> None:
        """Neither may raise. By the time `then` is called, the thread can be given more work."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(
                target=Context().run, args=(self._serve, inbox), name="msgflux worker", daemon=True
            ).start()
        inbox.put((work, then))

    def _serve(self, inbox: SimpleQueue[_Work]) -> None:
        while True:
            try:
                work, then = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                try:
                    self._idle.remove(inbox)
                except ValueError:
                    continue  # work is on its way
                return
            work()
            del work
            self._idle.append(inbox)
            then()
            del then


workers = _Workers()
