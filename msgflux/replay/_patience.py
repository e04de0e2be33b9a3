"""Waits for the other tasks of a resume, which may yet use the entries that a stop is about."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from msgflux.bridge.internal import SYNC, Mode, guard, running_loop
from msgflux.replay._matching import Match

# In seconds.
_STEP = 0.005
_IDLE = 0.25  # with no other call under way: a task of the user's may be between two
_BUSY = 30.0  # otherwise: that call may be waiting for a lock that this one holds
_LAST = 0.1  # more for a stop that may only follow from another, which names the cause


class Patience:
    """Knows whether anything in the run is still moving."""

    def __init__(self) -> None:
        self._running = self._waiting = 0
        self._callers: Counter[Match | None] = Counter()  # how many calls each is waiting for
        self._moved = time.monotonic()

    @contextmanager
    def following(self, match: Match) -> Iterator[None]:
        self._count(match, 1)
        try:
            yield
        finally:
            self._count(match, -1)

    def _count(self, match: Match, change: int) -> None:
        with guard.lock:
            self._running += change
            self._callers[match.above] += change
            if not self._callers[match.above]:
                del self._callers[match.above]
            self._moved = time.monotonic()

    async def wait(self, mode: Mode, last: bool) -> bool:
        """Give the others a moment. False if that is of no more use."""
        innermost = self._running - len(self._callers) + 1  # the run itself is among the callers
        limit = (_BUSY if innermost > self._waiting + 1 else _IDLE) + _LAST * last
        if time.monotonic() - self._moved > limit or (mode is SYNC and running_loop()):
            return False
        with guard.lock:
            self._waiting += 1
        try:
            if mode is SYNC:
                time.sleep(_STEP)
            else:
                await anyio.sleep(_STEP)
            await mode.checkpoint()
        finally:
            with guard.lock:
                self._waiting -= 1
        return True
