"""Lets logic be written once, as a coroutine, and be run by both `m(...)` and `acall`.

Such a coroutine does all its waiting through a `Mode`. Under `SYNC` no wait ever suspends, so
`drive` can run it to its end on the caller's thread, with no event loop.
"""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar

import anyio

from msgflux.bridge._loop_calls import run_despite_cancellation, run_on_loop
from msgflux.bridge._loops import cancellation
from msgflux.bridge._outcome import unwrapped
from msgflux.bridge._thread_calls import cancelled, run_in_thread

T = TypeVar("T")

GRACE = 1.0  # seconds


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `SYNC`."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    except RuntimeError as error:
        if unwrapped(error) is error:
            raise
        stop = unwrapped(error)
    else:
        raise AssertionError("a coroutine suspended in synchronous mode")
    raise stop  # out here, so that its cause and context stay its own


def discard(awaitable: object) -> None:
    """Close a coroutine that was never started, so that it gives no warning."""
    if inspect.iscoroutine(awaitable) and inspect.getcoroutinestate(awaitable) == "CORO_CREATED":
        awaitable.close()


class Mode:
    """How to wait, in async code."""

    async def settle(self, awaitable: Awaitable[T], what: str) -> T:
        """Wait for an awaitable that user code returned. `what` names that code in errors."""
        return await awaitable

    async def clean_up(self, awaitable: Awaitable[Any], what: str) -> None:
        """`settle`, for a call that has been cancelled: it gets a short time of grace."""
        with anyio.move_on_after(GRACE, shield=True):
            await awaitable

    async def checkpoint(self) -> None:
        """Stop here if the call has been cancelled."""
        await anyio.lowlevel.checkpoint()

    async def call(self, function: Callable[[], Any], what: str, *, blocking: bool) -> Any:
        """Call any function, in a thread if it blocks, and wait for an awaitable result."""
        result = await run_in_thread(function) if blocking and self is ASYNC else function()
        return await self.settle(result, what) if inspect.isawaitable(result) else result


class _SyncMode(Mode):
    """How to wait, in blocking code."""

    async def settle(self, awaitable: Awaitable[T], what: str) -> T:
        try:
            return run_on_loop(lambda: awaitable, what)
        except BaseException:
            discard(awaitable)
            raise

    async def clean_up(self, awaitable: Awaitable[Any], what: str) -> None:
        run_despite_cancellation(lambda: ASYNC.clean_up(awaitable, what), what, 2 * GRACE)

    async def checkpoint(self) -> None:
        if cancelled():
            raise cancellation()


ASYNC = Mode()
SYNC = _SyncMode()


class AlsoAsync:
    """Lets a context manager that never waits be entered with `async with` as well."""

    async def __aenter__(self) -> Self:
        return self.__enter__()  # type: ignore[attr-defined, no-any-return]

    async def __aexit__(self, *exc_info: object) -> None:
        self.__exit__(*exc_info)  # type: ignore[attr-defined]
