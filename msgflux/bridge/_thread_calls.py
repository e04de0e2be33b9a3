"""Blocking code called from async code."""

from __future__ import annotations

import copy
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TypeVar

import anyio

from msgflux.bridge._loops import Loop, Signal
from msgflux.bridge._outcome import Outcome
from msgflux.bridge._slots import Slot
from msgflux.bridge._variables import setting
from msgflux.bridge._workers import workers

T = TypeVar("T")

_current: ContextVar[ThreadCall | None] = ContextVar("msgflux.bridge.thread_call", default=None)


def current_thread_call() -> ThreadCall | None:
    call = _current.get()
    return call if call is not None and call.pid == os.getpid() else None  # a fork leaves it behind


def cancelled() -> bool:
    """Whether the `acall` that runs this `forward` in a thread has been cancelled.

    A thread cannot be stopped from outside, so long work should ask now and then, and return.
    """
    call = current_thread_call()
    return call is not None and call.cancelled


class ThreadCall:
    """One blocking call, in a slot that has been acquired for it."""

    def __init__(self, slot: Slot, loop: Loop) -> None:
        self.loop = loop
        self.pid = os.getpid()
        self.on_cancel: set[Callable[[], None]] = set()  # cancels the async calls that it makes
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
        for cancel in list(self.on_cancel):
            cancel()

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
            del outcome  # Break the reference cycle, as no one may come to take the error.

    def _report(self, done: Callable[[], object]) -> None:
        if self._started:
            self._finish()
            done()

    def _finish(self) -> None:
        self.finished = True
        self._slot.vacate()


@contextmanager
def cancelled_only_if(condition: Callable[[], bool]) -> Iterator[None]:
    """In a worker thread, the block goes on after a cancellation unless `condition` then holds."""
    if (call := current_thread_call()) is None:
        yield
        return
    inner = copy.copy(call)
    inner.on_cancel = set()

    def pass_on() -> None:
        if condition():
            inner.cancel()

    call.on_cancel.add(pass_on)
    try:
        with setting(_current, inner):
            yield
    finally:
        call.on_cancel.discard(pass_on)


async def run_in_thread(function: Callable[[], T]) -> T:
    """Run a function in a worker thread, in a copy of this context. Cancelling abandons it."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    done, slot = Signal(), Slot()
    await slot.acquire()
    call = ThreadCall(slot, done.loop)
    outcome = call.start(function, done.set)
    try:
        await done.wait()
    except BaseException:
        call.cancel()
        raise
    return outcome.unwrap()
