"""Many calls at once: several branches on one input, or one step on many items."""

from __future__ import annotations

import inspect
import itertools
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sized
from contextlib import nullcontext
from functools import partial
from typing import Any

import anyio

from msgflux.basics.internal import count
from msgflux.bridge.internal import ASYNC, Jobs, Outcome
from msgflux.errors import ArgumentError, UsageError
from msgflux.nn._module import Module
from msgflux.nn.flow._base import call_step
from msgflux.nn.flow._lambda import as_branches, as_step, bare_blocking
from msgflux.nn.flow._tasks import Tasks
from msgflux.runtime.internal import recorded_timing

_END = object()


async def _outcome(call: Any, return_exceptions: bool) -> Any:
    try:
        return await call
    except Exception as error:
        if not return_exceptions:
            raise
        return error


async def _awaited(outcome: Outcome[Any]) -> Any:
    return await outcome.unwrap()


class Parallel(Module):
    """Gives the same arguments to every branch, and runs them at once.

    A failure cancels the other branches, waits for them, and is raised as itself.

    Args:
        *branches: Modules or functions, for a tuple of results. Or one dict of them, for a dict.
        return_exceptions: Put a branch's exception in its place, and let the others finish.
    """

    _unnamed = "branches"

    def __init__(
        self,
        *branches: Callable[..., Any] | Mapping[str, Callable[..., Any]],
        return_exceptions: bool = False,
    ) -> None:
        self.branches: list[Module] | dict[str, Module]
        if len(branches) == 1 and isinstance(named := branches[0], Mapping):
            if bad := [key for key in named if not isinstance(key, str) or not key or "." in key]:
                raise ArgumentError(
                    f"A key is part of a path, so it is text without dots: {bad[0]!r}."
                )
            self.branches = dict(zip(named, as_branches("Parallel", named.values()), strict=True))
        else:
            self.branches = as_branches("Parallel", branches)
        self.return_exceptions = return_exceptions

    async def aforward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The branches' results, in their order."""
        named = isinstance(self.branches, dict)
        branches: dict[Any, Module] = dict(self.branches if named else enumerate(self.branches))  # type: ignore[arg-type]
        results = dict.fromkeys(branches)

        async def run(key: Any, branch: Module) -> None:
            call = call_step(branch, ASYNC, args, kwargs, {"flow.branch": key})
            results[key] = await _outcome(call, self.return_exceptions)

        async def finish(key: Any, outcome: Outcome[Any]) -> None:
            results[key] = await _outcome(_awaited(outcome), self.return_exceptions)

        async def collect() -> None:
            with jobs:  # so that the threads hear of a failure before the tasks have ended
                async for key, outcome in jobs:
                    if outcome.error is None and not inspect.isawaitable(outcome.value):
                        results[key] = outcome.value
                    else:
                        tasks.start(key, finish, key, outcome)

        failed = (recorded_timing() or {}).get("flow.failed")
        if failed in branches:
            async with Tasks("branch") as tasks:
                tasks.start(failed, run, failed, branches.pop(failed))
        await anyio.lowlevel.checkpoint_if_cancelled()
        with Jobs() as jobs:
            async with Tasks("branch") as tasks:
                in_turn = False  # once a branch needs a task, those after it must not start first
                for key, branch in branches.items():
                    bare = None if in_turn else bare_blocking(branch)
                    if bare is None or not jobs.try_start(key, partial(bare, *args, **kwargs)):
                        in_turn = True
                        tasks.start(key, run, key, branch)
                if jobs:
                    tasks.start(None, collect)
        return results if named else tuple(results.values())


class Map(Module):
    """Runs a step on each item, several at a time, and gives a list in the items' order.

    A failure cancels the other calls, waits for them, and is raised as itself.

    Args:
        step: A module or a function.
        limit: How many calls run at once. An item is read only when there is room for it.
        return_exceptions: Put an item's exception in its place, and go on.
        progress: Show a progress bar.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        limit: int = 16,
        *,
        return_exceptions: bool = False,
        progress: bool = False,
    ) -> None:
        self.step = as_step(self, step)
        self.limit = count("limit", limit)
        self.return_exceptions = return_exceptions
        self.progress = progress

    async def aforward(
        self, items: Iterable[Any] | AsyncIterable[Any], /, *args: Any, **kwargs: Any
    ) -> list[Any]:
        """Any further arguments go to every call, after its item."""
        source, results, workers = _Source(items), dict[int, Any](), 1

        async def run(index: int, item: Any) -> None:
            call = call_step(self.step, ASYNC, (item, *args), kwargs, {"flow.item": index})
            try:
                results[index] = await _outcome(call, self.return_exceptions)
            except Exception as error:
                tasks.fail(index, error)
            if bar is not None:
                bar.update()

        async def work() -> None:
            nonlocal workers
            while (numbered := await source.next()) is not None:
                if workers < self.limit:
                    workers += 1
                    tasks.start(None, work)
                if numbered[0] not in results:
                    await run(*numbered)

        with self._bar(items) as bar:
            failed = (recorded_timing() or {}).get("flow.failed")
            if isinstance(failed, int) and (early := await source.peek(failed)) is not None:
                async with Tasks("item") as tasks:
                    tasks.start(failed, run, *early)
            async with Tasks("item") as tasks:
                tasks.start(None, work)
        return [results[index] for index in range(len(results))]

    def _bar(self, items: object) -> Any:
        if not self.progress:
            return nullcontext()
        from tqdm import tqdm

        return tqdm(total=len(items) if isinstance(items, Sized) else None, desc=self.step.name)

    def extra_repr(self) -> str:
        return f"limit={self.limit}"


class _Source:
    """Numbers the items of a plain or async iterable, for several readers."""

    def __init__(self, items: Any) -> None:
        self._is_async = isinstance(items, AsyncIterable)
        try:
            self._items: Any = aiter(items) if self._is_async else iter(items)
        except TypeError:
            raise UsageError(
                f"Map takes an iterable of items, not {type(items).__name__}."
            ) from None
        self._turn = anyio.Lock() if self._is_async else None
        self._numbers = itertools.count()
        self._peeked: deque[tuple[int, Any]] = deque()

    async def next(self) -> tuple[int, Any] | None:
        await ASYNC.checkpoint()
        return self._peeked.popleft() if self._peeked else await self._read()

    async def peek(self, index: int) -> tuple[int, Any] | None:
        while len(self._peeked) <= index and (numbered := await self._read()) is not None:
            self._peeked.append(numbered)
        return self._peeked[index] if index < len(self._peeked) else None

    async def _read(self) -> tuple[int, Any] | None:
        if self._turn is None:
            item = next(self._items, _END)
        else:
            async with self._turn:
                item = await anext(self._items, _END)
        return None if item is _END else (next(self._numbers), item)
