"""Async code called from blocking code, or from another loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Generic, TypeVar

import anyio
import sniffio

from msgflux.bridge._loops import (
    Loop,
    Signal,
    background_loop,
    cancellation,
    is_cancellation,
    refuse_to_stall,
    running_loop,
    this_loop,
)
from msgflux.bridge._outcome import Outcome, unwrapped
from msgflux.bridge._thread_calls import current_thread_call

T = TypeVar("T")

_STOP_TIMEOUT = 1.0  # seconds


class LoopCall(Generic[T]):
    """An async call that a thread or a task has sent to a loop, and waits for."""

    def __init__(self, function: Callable[[], Awaitable[T]], loop: Loop) -> None:
        self._function = function
        self._loop = loop
        self._outcome: Outcome[T] = Outcome()
        self._done = threading.Event()
        self._on_end: Callable[[], object] | None = None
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

    def start(self, on_end: Callable[[], object]) -> None:
        """Begin in a copy of this context, without waiting. `on_end` is called on the loop."""
        self._on_end, context = on_end, copy_context()
        if running_loop() == self._loop:
            self._start(context)
        else:
            context.run(sniffio.current_async_library_cvar.set, None)  # it may name another
            self._loop.call_soon(lambda: self._start(context))

    @property
    def has_ended(self) -> bool:
        return self._done.is_set()

    def result(self) -> T:
        return self._outcome.unwrap()

    async def await_end(self, patience: Callable[[], float] = lambda: 0) -> T:
        """`wait`, for a task. If that is cancelled, the call gets `patience()` seconds to end."""
        ended = Signal()
        self.start(ended.set)
        try:
            await ended.wait()
        except BaseException as error:
            if not isinstance(error, GeneratorExit):  # a coroutine being closed cannot wait
                await _outlast(ended, patience())
            if not self.has_ended:
                self._loop.call_soon(self.cancel)
                if not isinstance(error, GeneratorExit):
                    await _outlast(ended, _STOP_TIMEOUT)
            raise
        return self.result()

    def cancel(self) -> None:
        """Called on the loop's thread."""
        (self._cancel or self._give_up)()

    def _start(self, context: Context) -> None:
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
                task = scope if self._loop.is_trio else asyncio.current_task()
                assert task is not None
                self._cancel = task.cancel
                self._outcome.value = await self._function()
                self._finish()
        except BaseException as error:
            if is_cancellation(error):
                self._give_up()
            else:
                self._outcome.error = unwrapped(error)
                self._finish()
        else:
            self._give_up()
        finally:
            self._cancel = None

    def _give_up(self) -> None:
        if not self._done.is_set():
            self._outcome.error = cancellation()
            self._finish()

    def _finish(self) -> None:
        self._done.set()
        if self._on_end is not None:
            self._on_end()


async def _outlast(signal: Signal, seconds: float) -> None:
    """Wait for a signal in a task that is cancelled, even if it is cancelled again."""
    deadline = anyio.current_time() + seconds
    while anyio.current_time() < deadline:
        with suppress(asyncio.CancelledError), anyio.CancelScope(deadline=deadline, shield=True):
            await signal.wait()
            return


async def run_in_background(function: Callable[[], Awaitable[T]]) -> T:
    """Run async code on the background loop, for a client that only one asyncio loop can use."""
    loop = background_loop()
    return await (function() if this_loop() == loop else LoopCall(function, loop).await_end())


def run_on_loop(function: Callable[[], Awaitable[T]], what: str) -> T:
    """Run async code from blocking code, in a copy of this context, and wait for it.

    A worker thread uses its caller's loop, and any other thread the background loop.
    `what` names the waiter in the error that a thread with a running loop gets.
    """
    refuse_to_stall(what)
    thread = current_thread_call()
    if thread is None or thread.finished:
        return LoopCall(function, background_loop()).wait()
    call = LoopCall(function, thread.loop)
    thread.on_cancel.add(call.cancel)
    try:
        if thread.cancelled:
            raise cancellation()
        return call.wait()
    finally:
        thread.on_cancel.discard(call.cancel)


def run_despite_cancellation(
    function: Callable[[], Awaitable[object]], what: str, timeout: float
) -> None:
    """`run_on_loop`, for cleaning up. The caller's loop may be ending, hence the timeout."""
    refuse_to_stall(what)
    thread = current_thread_call()
    try:
        LoopCall(function, background_loop() if thread is None else thread.loop).wait(timeout)
    except BaseException as error:
        if not is_cancellation(error):
            raise
