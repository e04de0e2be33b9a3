"""Runs a call as a task of its own, and hands its events to a reader."""

from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Any, Self

import anyio

from msgflux.basics.internal import is_async, name_of
from msgflux.bridge.internal import ASYNC, is_cancellation, running_loop, this_loop
from msgflux.errors import ArgumentError, StreamError, UsageError
from msgflux.runtime._context import TRACKED
from msgflux.runtime._events import INNER_DELTA, Channel, Event, Listener, current_listener

_UNFINISHED = object()


class _Producer:
    """The running call. It does not refer to its stream, so a dropped stream can stop it."""

    def __init__(self, call: Callable[[], Any], channel: Channel, context: Context) -> None:
        self.loop = this_loop()
        self.channel = channel
        self.finished = anyio.Event()
        self.result: Any = _UNFINISHED
        self.error: BaseException | None = None
        self._scope: anyio.CancelScope | None = None
        self.loop.spawn(partial(self._run, call), context)

    async def _run(self, call: Callable[[], Any]) -> None:
        try:
            if not self.channel.closed:
                current_listener.set(Listener(self.channel))
                with anyio.CancelScope() as self._scope, TRACKED:  # so that events have paths
                    self.result = await ASYNC.call(call, "", blocking=not is_async(call))
        except BaseException as error:
            if not is_cancellation(error):
                self.error = error
            elif not self.channel.closed:  # or the reader would take a part for the whole
                self.error = StreamError(
                    f"The call was stopped by {type(error).__name__}, though its stream was still "
                    "open. Look for a task or a future that it awaited, and that was cancelled."
                )
                self.error.__cause__ = error
        finally:
            self.channel.close(drop=False)
            self.finished.set()

    def stop(self) -> None:
        """Called on the loop's thread."""
        self.channel.close(drop=True)
        if self._scope is not None:
            self._scope.cancel()


class Stream:
    """What `astream` gives: an async context manager, and an async iterator of events."""

    _producer: _Producer | None = None

    def __init__(self, call: Callable[[], Any], buffer: int) -> None:
        self._call: Callable[[], Any] | None = call
        self._channel = Channel(buffer)

    @property
    def result(self) -> Any:
        """What the call returned. If it failed, its error is raised."""
        producer = self._producer
        if producer is not None and producer.error is not None:
            raise producer.error
        if producer is None or producer.result is _UNFINISHED:
            raise StreamError(
                "The call has not finished, so there is no result. Read the events to their end: "
                "leaving the block earlier cancels the call."
            )
        return producer.result

    async def aclose(self) -> None:
        """Cancel the call, and wait for it to stop. Any task on the stream's loop may do this."""
        producer = self._producer
        if producer is None:
            return
        if running_loop() != producer.loop:
            producer.loop.call_soon(producer.stop)
            return
        producer.stop()
        if not producer.finished.is_set():
            with anyio.CancelScope(shield=True):
                await producer.finished.wait()

    async def __aenter__(self) -> Self:
        call, self._call = self._call, None
        if call is None:
            raise StreamError("A stream runs once. Call mf.astream again.")
        self._producer = _Producer(call, self._channel, copy_context())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        event = await self._next()
        if event is None:
            raise StopAsyncIteration
        return event._replace(type="delta") if event.type == INNER_DELTA else event

    async def _next(self) -> Event | None:
        if self._producer is None:
            raise StreamError("Enter the stream first: `async with mf.astream(...) as stream:`.")
        await anyio.lowlevel.checkpoint_if_cancelled()
        event = await self._channel.get()
        if event is None and self._producer.error is not None:
            raise self._producer.error
        return event

    def __del__(self) -> None:
        if self._producer is not None and not self._channel.closed:
            self._producer.loop.call_soon(self._producer.stop)


def drop_inner_deltas(stream: Stream) -> None:
    """Drop them where they are emitted, so that text which no one reads commits no attempt."""
    stream._channel.takes_inner_deltas = False


async def next_event(stream: Stream) -> Event | None:
    """Like `anext(stream, None)`, but an inner delta keeps its type."""
    return await stream._next()


def astream(fn: Callable[..., Any], /, *args: Any, buffer: int = 64) -> Stream:
    """Run a call, and read the events that it emits.

    ```python
    async with mf.astream(pipeline, "hello") as stream:
        async for event in stream:
            ...
    stream.result
    ```

    If the call fails, the loop raises its error after the last event. Leaving the block cancels
    the call. No cancel scope spans the block, so it may be used inside an async generator.

    Args:
        fn: A module, or any callable. For keyword arguments, pass `partial(module.acall, ...)`.
        *args: Its arguments.
        buffer: How many unread events there may be before the call has to wait.
    """
    if not callable(fn):
        raise UsageError(
            f"astream takes a module or a function, not {name_of(fn)!r}. Pass the arguments "
            "beside it: mf.astream(pipeline, text)."
        )
    if isinstance(buffer, bool) or not isinstance(buffer, int) or buffer < 1:
        raise ArgumentError(f"buffer must be a whole number from 1 up, not {buffer!r}.")
    if isinstance(fn, partial) and hasattr(fn.func, "acall"):
        fn = partial(fn.func.acall, *fn.args, **fn.keywords)
    return Stream(partial(getattr(fn, "acall", fn), *args), buffer)
