"""Finds the user's own asyncio tasks that outlive a tape, as those of a failed `gather` do."""

import asyncio
from collections.abc import Container, Iterator
from typing import Any

from msgflux.basics.internal import is_internal
from msgflux.bridge.internal import running_loop
from msgflux.runtime.internal import TrackedCall


class SeenTasks:
    """The tasks in which calls began."""

    def __init__(self) -> None:
        self._callers: dict[asyncio.Task[Any], TrackedCall | None] = {}  # of the first call in each
        self._in_tasks: set[int] = set()

    def note(self, call: TrackedCall) -> None:
        loop = running_loop()
        if loop and not loop.is_trio and (task := asyncio.current_task()) is not None:
            self._in_tasks.add(call.id)
            # A task that is only a module's call goes on with no code of that call's caller.
            frame = getattr(task.get_coro(), "cr_frame", None)
            if frame is None or not is_internal(frame):
                self._callers.setdefault(task, call.parent)

    def forget_all_but(self, ids: Container[int]) -> None:
        self._callers = {task: call for task, call in [*self._callers.items()] if not task.done()}
        self._in_tasks = {key for key in [*self._in_tasks] if key in ids}

    def outlived(self, running: list[TrackedCall]) -> Iterator[TrackedCall | None]:
        """The calls whose own code may yet go on, given those that are still running."""
        yield from running
        yield from (call.parent for call in running if call.id not in self._in_tasks)
        while self._callers:
            task, caller = self._callers.popitem()
            if not task.done():
                yield caller
