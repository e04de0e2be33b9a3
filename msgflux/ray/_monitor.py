"""Two things of which Ray tells no one: that it has shut down, and that a replica has no room."""

import logging
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from msgflux.bridge.internal import Signal, start_thread

_POLL = 0.25
_PATIENCE = 10.0


class Monitor:
    """Looks on from a thread, until it is ended or dropped, or Ray is down.

    Attributes:
        ended: Whether no more answers will come.
    """

    def __init__(self) -> None:
        self.ended = False
        self._waiting: set[Signal] = set()

    def start(self, ray: Any, name: str, starts: Sequence[Future[Any]]) -> None:
        # The thread holds no reference of Ray's, since dropping one in a shutdown ends the process.
        started: list[None] = []
        for start in starts:
            start.add_done_callback(lambda _: started.append(None))
        arguments = weakref.ref(self), ray, partial(_warn_of_late, name, len(starts), started)
        start_thread("msgflux Remote", partial(_look, *arguments))

    async def wait(self, future: Future[Any]) -> None:
        """Until the future is done, or never will be."""
        done = Signal()
        self._waiting.add(done)
        try:
            future.add_done_callback(lambda _: done.set())
            if not self.ended:
                await done.wait()
        finally:
            self._waiting.discard(done)

    def end(self) -> None:
        self.ended = True
        for signal in self._waiting.copy():
            signal.set()


def _look(owner: weakref.ref[Monitor], ray: Any, warn: Callable[[], None] | None) -> None:
    began = time.monotonic()
    while (monitor := owner()) is not None and not monitor.ended:
        if not ray.is_initialized():  # any other question could start Ray again
            monitor.end()
        elif warn and time.monotonic() - began > _PATIENCE:
            warn()
            warn = None
        del monitor
        time.sleep(_POLL)


def _warn_of_late(name: str, size: int, started: list[None]) -> None:
    if late := size - len(started):
        logging.getLogger("msgflux").warning(
            "%d of %d replicas of %s have not started after %g s, and calls sent to them wait. If "
            "the cluster has no room (see ray.available_resources()), ask for fewer replicas or "
            "resources, or close() a Remote that is no longer needed.",
            late,
            size,
            name,
            _PATIENCE,
        )
