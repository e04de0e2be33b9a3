"""Reaching an event loop from any thread, without waiting for it.

anyio's own ways in block the calling thread, and it has no task that outlives a block, so this
is the one file that speaks to asyncio and trio directly. It never imports trio.
"""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

from msgflux.bridge._fork import reset_after_fork
from msgflux.bridge._variables import start_thread
from msgflux.errors import EventLoopError

TaskFunction = Callable[[], Coroutine[Any, Any, None]]

_tasks: set[object] = set()  # asyncio itself holds tasks only weakly


class Loop(NamedTuple):
    """An asyncio loop or a trio run."""

    native: Any
    is_trio: bool = False

    def call_soon(self, callback: Callable[[], object]) -> bool:
        """Schedule a callback from any thread. False if the loop has finished."""
        try:
            if self.is_trio:
                self.native.run_sync_soon(callback)
            else:
                self.native.call_soon_threadsafe(callback, context=Context())
        except RuntimeError:
            return False
        return True

    def time(self) -> float:
        """The time on its clock, read on its thread."""
        return float(sys.modules["trio"].current_time() if self.is_trio else self.native.time())

    def spawn(self, function: TaskFunction, context: Context) -> None:
        """Start a task outside every cancel scope, from the loop's thread. It must not raise."""
        if self.is_trio:
            sys.modules["trio"].lowlevel.spawn_system_task(function, context=context)
        else:
            task = self.native.create_task(function(), context=context)
            _tasks.add(task)
            task.add_done_callback(_tasks.discard, context=Context())


def running_loop() -> Loop | None:
    # AttributeError: another thread is still importing trio.
    try:
        if trio := sys.modules.get("trio"):  # most services lack it, and an exception is slow
            return Loop(trio.lowlevel.current_trio_token(), is_trio=True)
    except (AttributeError, RuntimeError):
        pass
    try:
        return Loop(asyncio.get_running_loop())
    except RuntimeError:
        return None


def cancellation() -> BaseException:
    """What a cancelled wait raises in a thread. Trio's own exception cannot leave its task."""
    return asyncio.CancelledError()


def this_loop() -> Loop:
    loop = running_loop()
    if loop is None:
        raise EventLoopError("This must be awaited under asyncio or trio.")
    return loop


def refuse_to_stall(what: str, fix: str = "await module.acall(...)") -> None:
    """Raise if this thread may not wait, because an event loop needs it."""
    if running_loop() is not None and not _in_notebook_cell():
        raise EventLoopError(
            f"{what} has to wait, and a plain call would stall the event loop that this thread is "
            f"running. Use `{fix}`."
        )


def _in_notebook_cell() -> bool:
    ipython = sys.modules.get("IPython")
    return (
        ipython is not None
        and hasattr(ipython.get_ipython(), "kernel")
        and threading.current_thread() is threading.main_thread()
    )


class Signal:
    """A one-shot event that one task awaits and any thread may set."""

    __slots__ = ("_event", "_thread", "loop")

    def __init__(self) -> None:
        self.loop = this_loop()
        self._event = (sys.modules["trio"] if self.loop.is_trio else asyncio).Event()
        self._thread = threading.get_ident()

    def set(self) -> bool:
        """False if the waiter's loop has finished."""
        if self._thread == threading.get_ident() and running_loop() == self.loop:
            self._event.set()
            return True
        return self.loop.call_soon(self._event.set)

    async def wait(self) -> None:
        await self._event.wait()


def _run_for_ever(loop: asyncio.AbstractEventLoop, never: asyncio.Event) -> None:
    # anyio ties its worker threads to the loop's main task, so give it one that lasts.
    main = loop.create_task(never.wait())
    while not main.done():
        # A task that calls sys.exit stops its loop. Its own caller is told; the rest must go on.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_until_complete(main)


class _Background:
    """The one loop that serves async calls made from plain code, started on first use."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._loop: Loop | None = None
        self._lock = threading.Lock()

    def __call__(self) -> Loop:
        with self._lock:
            if self._loop is None:
                native = Context().run(asyncio.new_event_loop)  # it keeps the context
                run = partial(_run_for_ever, native, asyncio.Event())
                start_thread("msgflux background loop", run)
                self._loop = Loop(native)
            return self._loop


background_loop = _Background()


def is_cancellation(error: BaseException) -> bool:
    """Whether the error stops work from outside, rather than reports a failure."""
    if isinstance(error, Exception):
        return False
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    stops = GeneratorExit, KeyboardInterrupt, asyncio.CancelledError
    return isinstance(error, (*stops, getattr(sys.modules.get("trio"), "Cancelled", ())))
