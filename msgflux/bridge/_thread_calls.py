"""Blocking code called from async code."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import anyio

from msgflux.bridge._loops import Loop, Signal, this_loop
from msgflux.bridge._outcome import Outcome
from msgflux.bridge._slots import Slot
from msgflux.bridge._workers import workers

if TYPE_CHECKING:
    from msgflux.bridge._loop_calls import LoopCall

T = TypeVar("T")

_current: ContextVar[ThreadCall | None] = ContextVar("msgflux.job", default=None)


def current_thread_call() -> ThreadCall | None:
    job = _current.get()
    return job if job is not None and job.pid == os.getpid() else None  # a fork leaves it behind


def cancelled() -> bool:
    """Whether the `acall` that runs this `forward` in a thread has been cancelled.

    A thread cannot be stopped from outside, so long work should ask now and then, and return.
    """
    job = current_thread_call()
    return job is not None and job.cancelled


class ThreadCall:
    """One blocking call, in a slot that has been acquired for it."""

    def __init__(self, slot: Slot, loop: Loop) -> None:
        self.loop = loop
        self.pid = os.getpid()
        self.errands: set[LoopCall[Any]] = set()
        self.cancelled = False
        self.finished = False
        self._slot = slot
        self._started = False
        self._claim = threading.Lock()  # taken by the thread's start or by a cancellation

    def start(self, function: Callable[[], T], done: Callable[[], object]) -> Outcome[T]:
        """The thread fills the outcome, and then calls `done`."""
        outcome: Outcome[T] = Outcome()
        self._slot.occupy()
        try:
            run = partial(copy_context().run, self._run, function, outcome)
            workers.submit(run, partial(self._report, done))
        except BaseException:
            self.cancel()
            raise
        return outcome

    def cancel(self) -> None:
        self.cancelled = True
        if self._claim.acquire(blocking=False):
            self._finish()
        for errand in list(self.errands):
            errand.cancel()

    def _run(self, function: Callable[[], T], outcome: Outcome[T]) -> None:
        if not self._claim.acquire(blocking=False):
            return
        self._started = True
        _current.set(self)
        self._slot.lend()
        sniffio = sys.modules.get("sniffio")
        if sniffio is not None:  # or libraries would take this thread for the loop's
            sniffio.current_async_library_cvar.set(None)
        try:
            outcome.value = function()
        except BaseException as error:
            if not self.cancelled:
                outcome.error = error
            del outcome  # its error leads to this frame, and no one may come to take it

    def _report(self, done: Callable[[], object]) -> None:
        if self._started:
            self._finish()
            done()

    def _finish(self) -> None:
        self.finished = True
        self._slot.vacate()


async def run_in_thread(function: Callable[[], T]) -> T:
    """Run a function in a worker thread, in a copy of this context. Cancelling abandons it."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    done, slot = Signal(), Slot()
    await slot.acquire()
    job = ThreadCall(slot, done.loop)
    outcome = job.start(function, done.set)
    try:
        await done.wait()
    except BaseException:
        job.cancel()
        raise
    return outcome.unwrap()


class Jobs:
    """Blocking calls that one task iterates over, as they end.

    A task for each would cost more than its thread does. Leaving the block abandons the rest.
    """

    def __init__(self) -> None:
        self._loop = this_loop()
        self._running: dict[Hashable, tuple[ThreadCall, Outcome[Any]]] = {}
        self._ended: deque[Hashable] = deque()
        self._waiter: deque[Signal] = deque(maxlen=1)  # so that only one thread can take it

    def __len__(self) -> int:
        return len(self._running)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        while self._running:
            self._running.popitem()[1][0].cancel()

    def try_start(self, key: Hashable, function: Callable[[], Any]) -> bool:
        """False if the call would have to wait for a slot."""
        slot = Slot()
        if not slot.try_acquire():
            return False
        job = ThreadCall(slot, self._loop)
        self._running[key] = job, job.start(function, partial(self._end, key))
        return True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[Hashable, Outcome[Any]]:
        if not self._running:
            raise StopAsyncIteration
        while not self._ended:
            self._waiter.append(signal := Signal())
            if not self._ended:
                await signal.wait()
        key = self._ended.popleft()
        return key, self._running.pop(key)[1]

    def _end(self, key: Hashable) -> None:
        self._ended.append(key)
        try:
            signal = self._waiter.pop()
        except IndexError:
            return
        signal.set()
