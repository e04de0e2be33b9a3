"""Blocking code called from async code, and async code called from blocking code."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Generic, TypeVar

import anyio

from msgflux.errors import ArgumentError
from msgflux.runtime._call import is_cancellation
from msgflux.runtime._loops import (
    Loop,
    Signal,
    background_loop,
    cancellation,
    refuse_to_stall,
)
from msgflux.runtime._permits import Permits, Ticket, guard
from msgflux.runtime._workers import workers

T = TypeVar("T")

_slots = Permits(64, lasting=True)
_current_job: ContextVar[_Job | None] = ContextVar("msgflux.job", default=None)
_loans: ContextVar[tuple[Permits, ...]] = ContextVar("msgflux.loans", default=())
_holds: ContextVar[tuple[Hold, ...]] = ContextVar("msgflux.holds", default=())


def _job() -> _Job | None:
    job = _current_job.get()
    return job if job is not None and job.pid == os.getpid() else None  # a fork leaves it behind


def set_thread_limit(limit: int) -> None:
    """Set how many blocking calls may run at once, across the process. The default is 64."""
    if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
        raise ArgumentError(f"The thread limit must be a whole number from 1 up, not {limit!r}.")
    _slots.resize(limit)


def cancelled() -> bool:
    """Whether the `acall` that runs this `forward` in a thread has been cancelled.

    A thread cannot be stopped from outside, so long work should ask now and then, and return.
    """
    job = _job()
    return job is not None and job.cancelled


class Outcome(Generic[T]):
    """A result or an error on its way to another thread or task.

    It gives the error up when it raises it. A future would keep it, in a cycle with the frames
    of its traceback, and so keep the failed call's arguments until the collector runs.
    """

    __slots__ = ("error", "value")
    value: T

    def __init__(self) -> None:
        self.error: BaseException | None = None

    def unwrap(self) -> T:
        if self.error is None:
            return self.value
        try:
            raise self.error
        finally:
            self.error = None


class Hold:
    """Keeps a ticket until a `with` block has ended and every thread started in it has too."""

    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket
        self._users = 1

    def __enter__(self) -> None:
        self._token = _holds.set((*_holds.get(), self))

    def __exit__(self, *exc_info: object) -> None:
        self.share(-1)
        with suppress(ValueError):  # an abandoned coroutine is being closed from another context
            _holds.reset(self._token)

    def share(self, change: int) -> None:
        with guard.lock:
            self._users += change
            if not self._users:
                self._ticket.release()


class Queueing:
    """Threads that wait for a shared step lend it one slot.

    Otherwise they could take every slot between them, and leave none for what they wait for.
    """

    def __init__(self) -> None:
        self._loan = Permits(0, lasting=True)
        self._threads = 0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        lends = _job() is not None
        self._count(lends)
        try:
            yield
        finally:
            self._count(-lends)

    @contextmanager
    def serving(self) -> Iterator[None]:
        token = _loans.set((*_loans.get(), self._loan))
        try:
            yield
        finally:
            with suppress(ValueError):
                _loans.reset(token)

    def _count(self, change: int) -> None:
        if change:
            with guard.lock:
                self._threads += change
                self._loan.resize(min(self._threads, 1))


class _Job:
    """One blocking call, and the slot under the thread limit that it holds."""

    def __init__(self) -> None:
        self.done = Signal()
        self.loop = self.done.loop
        self.pid = os.getpid()
        self.ticket = Ticket(*_loans.get(), _slots)
        self.holds: tuple[Hold, ...] = ()
        # The thread waits while its nested calls run, so one of them at a time may use its slot.
        self.loan: Permits = Permits(1)
        self.errands: set[_Errand[Any]] = set()
        self.cancelled = False
        self.finished = False
        self._started = False
        self._claim = threading.Lock()  # taken by the thread's start or by a cancellation

    def run(self, function: Callable[[], T], outcome: Outcome[T]) -> None:
        if not self._claim.acquire(blocking=False):
            return
        self._started = True
        _current_job.set(self)
        _loans.set((self.loan,))
        sniffio = sys.modules.get("sniffio")
        if sniffio is not None:  # or libraries would take this thread for the loop's
            sniffio.current_async_library_cvar.set(None)
        try:
            outcome.value = function()
        except BaseException as error:
            if not self.cancelled:
                outcome.error = error

    def report(self) -> None:
        if self._started:
            self._finish()
            self.done.set()

    def cancel(self) -> None:
        self.cancelled = True
        if self._claim.acquire(blocking=False):
            self._finish()
        for errand in list(self.errands):
            errand.cancel()

    def _finish(self) -> None:
        self.finished = True
        for hold in self.holds:
            hold.share(-1)
        # An abandoned nested thread may still be using the slot. Queue behind it, for good.
        if Ticket(self.loan).acquire_or_queue(self._release):
            self._release()

    def _release(self) -> bool:
        self.ticket.release()
        return True


async def run_in_thread(function: Callable[[], T]) -> T:
    """Run a function in a worker thread, in a copy of this context. Cancelling abandons it."""
    await anyio.lowlevel.checkpoint_if_cancelled()
    job = _Job()
    outcome: Outcome[T] = Outcome()
    await job.ticket.acquire()
    job.holds = _holds.get()
    for hold in job.holds:
        hold.share(1)
    try:
        workers.submit(partial(copy_context().run, job.run, function, outcome), job.report)
        await job.done.wait()
    except BaseException:
        job.cancel()
        raise
    return outcome.unwrap()


class _Errand(Generic[T]):
    """An async call that a thread has sent to a loop, and waits for."""

    def __init__(self, function: Callable[[], Awaitable[T]], loop: Loop) -> None:
        self._function = function
        self._loop = loop
        self._outcome: Outcome[T] = Outcome()
        self._done = threading.Event()
        self._cancel: Callable[[], object] | None = None

    def wait(self, timeout: float | None = None) -> T:
        context = copy_context()
        if not self._loop.call_soon(lambda: self._start(context)):
            self._give_up()
        try:
            if not self._done.wait(timeout):
                self._give_up()
        except BaseException:  # Ctrl-C
            self._loop.call_soon(self.cancel)
            raise
        return self._outcome.unwrap()

    def cancel(self) -> None:
        """Called on the loop's thread."""
        (self._cancel or self._give_up)()

    def _start(self, context: Any) -> None:
        try:
            self._loop.spawn(self._run, context)
        except RuntimeError:  # trio is shutting down
            self._give_up()

    async def _run(self) -> None:
        if self._done.is_set():
            return
        try:
            with anyio.CancelScope() as scope:
                # As each library's own code expects: asyncio's may await in its `finally`.
                task = scope if self._loop.is_trio else sys.modules["asyncio"].current_task()
                self._cancel = task.cancel
                self._outcome.value = await self._function()
                self._done.set()
        except BaseException as error:
            if is_cancellation(error):
                self._give_up()
            else:
                self._outcome.error = error
                self._done.set()
        else:
            self._give_up()
        finally:
            self._cancel = None

    def _give_up(self) -> None:
        if not self._done.is_set():
            self._outcome.error = cancellation()
            self._done.set()


def run_on_loop(function: Callable[[], Awaitable[T]], what: str) -> T:
    """Run async code from blocking code, in a copy of this context, and wait for it.

    A fallback thread uses its caller's loop, and any other thread the background loop.
    `what` names the waiter in the error that a thread with a running loop gets.
    """
    refuse_to_stall(what)
    job = _job()
    if job is None or job.finished:
        return _Errand(function, background_loop()).wait()
    errand = _Errand(function, job.loop)
    job.errands.add(errand)
    try:
        if job.cancelled:
            raise cancellation()
        return errand.wait()
    finally:
        job.errands.discard(errand)


def run_despite_cancellation(
    function: Callable[[], Awaitable[Any]], what: str, timeout: float
) -> None:
    """`run_on_loop`, for cleaning up. The caller's loop may be ending, hence the timeout."""
    refuse_to_stall(what)
    job = _job()
    try:
        _Errand(function, background_loop() if job is None else job.loop).wait(timeout)
    except BaseException as error:
        if not is_cancellation(error):
            raise
