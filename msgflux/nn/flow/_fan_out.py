"""The one way to run many calls at once, which serves `Parallel`, `Map` and an agent's tools."""

import itertools
import math
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import anyio

from msgflux.bridge.internal import this_loop
from msgflux.errors import UsageError
from msgflux.nn.flow._tasks import Tasks
from msgflux.runtime.internal import Label, on_wait, recorded_decisions, stored_label

Item = TypeVar("Item")
T = TypeVar("T")

_END: Any = object()


async def fan_out(
    noun: str,
    run: Callable[[Label, Item], Awaitable[T]],
    items: Iterable[Item] | AsyncIterable[Item],
    *,
    labels: Iterable[Label] | None = None,
    limit: float = math.inf,
) -> list[T]:
    """Await `run(label, item)` for each item, in a task of its own, and give the results in order.

    A failure cancels the other tasks, waits for them, and is raised as itself. A replay runs the
    item whose failure was raised first and alone, so that the same one is raised again.

    Args:
        noun: What an item is called in the notes on an error.
        run: Makes one item's call.
        items: Each is read only when there is room for it.
        labels: One for each item. By default, the numbers from 0.
        limit: How many may run at once.
    """
    source = _Source(items, itertools.count() if labels is None else labels)
    results: dict[int, T] = {}

    async def finish(one: _Numbered[Item]) -> None:
        results[one.number] = await run(one.label, one.item)

    failed = (recorded_decisions() or {}).get("failed")
    if failed is not None and (first := await source.take(failed)) is not None:
        async with Tasks(noun) as tasks:
            tasks.start(first.label, partial(finish, first))
    async with Tasks(noun) as tasks:
        if limit < math.inf:
            on_wait(partial(tasks.note_wait, this_loop()))
        await tasks.wait_for_room(limit)
        while (one := await source.next()) is not None:
            tasks.start(one.label, partial(finish, one))
            if limit < math.inf:  # let it begin, so that an instant failure stops the reading
                await anyio.lowlevel.checkpoint()
            await tasks.wait_for_room(limit)
    return [results[index] for index in range(len(results))]


class _Numbered(NamedTuple, Generic[Item]):
    number: int
    label: Label
    item: Item


class _Source(Generic[Item]):
    """Reads a plain or an async iterable."""

    def __init__(
        self, items: Iterable[Item] | AsyncIterable[Item], labels: Iterable[Label]
    ) -> None:
        self._is_async = isinstance(items, AsyncIterable)
        try:
            self._items: Any = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
        except TypeError:
            raise UsageError(
                f"Map takes an iterable of items, not {type(items).__name__}."
            ) from None
        self._labels = enumerate(labels)
        self._passed_over: deque[_Numbered[Item]] = deque()

    async def next(self) -> _Numbered[Item] | None:
        return self._passed_over.popleft() if self._passed_over else await self._read()

    async def take(self, label: Label) -> _Numbered[Item] | None:
        """One item out of its turn. Those before it are kept for `next`."""
        while (one := await self._read()) is not None:
            if stored_label(one.label) == stored_label(label):
                return one
            self._passed_over.append(one)
        return None

    async def _read(self) -> _Numbered[Item] | None:
        item = await anext(self._items, _END) if self._is_async else next(self._items, _END)
        return None if item is _END else _Numbered(*next(self._labels), item)
