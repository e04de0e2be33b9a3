"""A task group whose failures come out as themselves."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, Self

import anyio

from msgflux.basics.internal import message_of
from msgflux.bridge.internal import is_cancellation
from msgflux.runtime import annotate


class Failures:
    """The failures among a flow module's branches or items, in the order in which they came."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._errors: list[tuple[Any, BaseException]] = []

    def __bool__(self) -> bool:
        return bool(self._errors)

    def add(self, key: Any, error: BaseException) -> None:
        self._errors.append((key, error))

    def clear(self) -> None:
        """Their tracebacks lead back here, so keeping them would keep the call's values alive."""
        self._errors.clear()

    def raise_one(self, position: int = 0) -> NoReturn:
        """Raise one, with the others as its notes."""
        key, error = self._errors.pop(position)
        try:
            for other_key, other in self._errors[:10]:
                if other is not error:
                    failure = f"{type(other).__name__}: {message_of(other)}"
                    error.add_note(f"The {self._noun} {other_key!r} also failed: {failure}")
            if key is not None:
                annotate(**{"flow.failed": key})
            raise error
        finally:
            self.clear()
            error = other = None  # type: ignore[assignment]


class Tasks:
    """The first failure cancels the other tasks, waits for them, and is then raised."""

    def __init__(self, noun: str) -> None:
        self._failures = Failures(noun)
        self._group = anyio.create_task_group()

    async def __aenter__(self) -> Self:
        await self._group.__aenter__()
        return self

    async def __aexit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        if isinstance(error, Exception):  # the block's own
            self.fail(None, error)
            kind = error = traceback = None
        swallowed = await self._group.__aexit__(kind, error, traceback)
        if self._failures:
            self._failures.raise_one()
        return bool(swallowed)

    def start(self, key: Any, function: Callable[..., Awaitable[Any]], *args: Any) -> None:
        self._group.start_soon(self._guard, key, function, args)

    def fail(self, key: Any, error: BaseException) -> None:
        self._failures.add(key, error)
        self.cancel()

    def cancel(self) -> None:
        self._group.cancel_scope.cancel()

    async def _guard(self, key: Any, function: Callable[..., Awaitable[Any]], args: Any) -> None:
        try:
            await function(*args)
        except BaseException as error:
            # A cancellation that no scope asked for would otherwise leave a hole in the results.
            if not isinstance(error, Exception) and anyio.current_effective_deadline() == -math.inf:
                if self._group.cancel_scope.cancel_called and is_cancellation(error):
                    return  # anyio would keep it in a cycle, and with it the call's arguments
                raise
            self.fail(key, error)
