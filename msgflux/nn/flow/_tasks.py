"""A task group whose failures come out as themselves."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import NoReturn, Self

import anyio

from msgflux.basics.internal import message_of
from msgflux.bridge.internal import Loop, is_cancellation
from msgflux.runtime.internal import Label, decide

_MOST_NOTES = 10


class Failures:
    """The failures among a flow module's branches or items, in the order in which they came."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._errors: list[tuple[Label | None, BaseException]] = []

    def __bool__(self) -> bool:
        return bool(self._errors)

    def add(self, label: Label | None, error: BaseException) -> None:
        self._errors.append((label, error))

    def clear(self) -> None:
        """Break the reference cycles through their tracebacks, so the call's values are freed."""
        self._errors.clear()

    def raise_one(self, index: int = 0) -> NoReturn:
        """Raise one, with the others as its notes."""
        label, error = self._errors.pop(index)
        try:
            for other_label, other in self._errors[:_MOST_NOTES]:
                if other is not error:
                    failure = f"{type(other).__name__}: {message_of(other)}"
                    error.add_note(f"The {self._noun} {other_label!r} also failed: {failure}")
            if label is not None:
                decide(failed=label)
            raise error
        finally:
            self.clear()
            error = other = None  # type: ignore[assignment]


class Tasks:
    """The first failure cancels the other tasks, waits for them, and is then raised."""

    def __init__(self, noun: str) -> None:
        self._failures = Failures(noun)
        self._group = anyio.create_task_group()
        self._running = 0
        self._one_ended: anyio.Event | None = None

    async def __aenter__(self) -> Self:
        await self._group.__aenter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if error is not None and not is_cancellation(error):  # the block's own failure
            self._fail(None, error)
            kind = error = traceback = None
        try:
            swallowed = await self._group.__aexit__(kind, error, traceback)
            if self._failures:
                self._failures.raise_one()
            return bool(swallowed)
        finally:
            self._failures.clear()
            del error, traceback  # Break the reference cycle, so the call is freed at once.

    def start(self, label: Label | None, function: Callable[[], Awaitable[object]]) -> None:
        self._running += 1
        self._group.start_soon(self._run, label, function)

    async def wait_for_room(self, limit: float) -> None:
        """Wait until fewer tasks than this are running. After a failure, it is cancelled."""
        while self._running >= limit:
            self._one_ended = anyio.Event()
            await self._one_ended.wait()
        await anyio.lowlevel.checkpoint_if_cancelled()

    def note_wait(self, loop: Loop, waits: bool) -> None:
        """A task that waits in a durable run takes up no room. Any thread may say so."""
        loop.call_soon(lambda: self._count(-1 if waits else 1))

    def cancel(self) -> None:
        self._group.cancel_scope.cancel()

    def _fail(self, label: Label | None, error: BaseException) -> None:
        self._failures.add(label, error)
        self.cancel()

    async def _run(self, label: Label | None, function: Callable[[], Awaitable[object]]) -> None:
        try:
            with _own_cancellations():
                await function()
        except BaseException as error:
            # A cancellation that no scope asked for is a failure, or a result would be missing.
            if isinstance(error, Exception) or not _is_cancelled():
                self._fail(label, error)
            # anyio would keep the group's own cancellation in a cycle, with the call's arguments.
            elif not (self._group.cancel_scope.cancel_called and is_cancellation(error)):
                raise
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._running += change
        if self._one_ended is not None:
            self._one_ended.set()


def _is_cancelled() -> bool:
    return anyio.current_effective_deadline() == -math.inf


@contextmanager
def _own_cancellations() -> Iterator[None]:
    """Keeps a task's cancel scopes from undoing a cancellation of the task that started it.

    On asyncio, a scope takes back its calls of `Task.cancel` as it ends. If a scope around it is
    cancelled too, anyio leaves that to the outer one, even where that belongs to another task. That
    task would then lose a native cancellation of its own. So this scope takes them all back.
    """
    scope = anyio.CancelScope()
    scope.__enter__()
    try:
        yield
    finally:
        if _is_cancelled():
            scope.shield = True
            scope.cancel()
        scope.__exit__(None, None, None)  # without the error, which it must not swallow
