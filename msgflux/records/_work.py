"""Finds the tasks, threads and jobs that outlive a tape, as the tasks of a failed `gather` do."""

import asyncio
import concurrent.futures
import dis
import threading
from collections.abc import Container, Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from msgflux.basics.internal import is_internal
from msgflux.bridge.internal import running_loop
from msgflux.runtime.internal import TrackedCall, follow_async_work

# These start a thread on first use, which stays to serve the whole process.
_SERVING = ("anyio", "concurrent", "joblib", "multiprocessing", "tqdm", "trio")


class StartedWork:
    """What the calls of one log have started. It keeps none of that alive."""

    def __init__(self) -> None:
        follow_async_work()
        self._starters: WeakKeyDictionary[object, int | None] = WeakKeyDictionary()
        self._with_calls: WeakSet[object] = WeakSet()  # the tasks in which calls began
        self._in_tasks: set[int] = set()  # the calls that began in tasks

    def note(self, call: TrackedCall) -> None:
        """The call begins."""
        if self._add not in call.on_work:
            call.on_work += (self._add,)
        loop = running_loop()
        if loop and not loop.is_trio and (task := asyncio.current_task()) is not None:
            self._in_tasks.add(call.id)
            if task not in self._with_calls:
                self._with_calls.add(task)
                # A task that is only a module's call goes on with no code of that call's caller.
                frame = getattr(task.get_coro(), "cr_frame", None)
                is_users = frame is None or not is_internal(frame)
                self._starters[task] = module_call_id(call.parent) if is_users else None

    def _add(self, work: object, call: TrackedCall) -> None:
        self._starters.setdefault(work, module_call_id(call))  # an eager task is there already

    def forget_all_but(self, ids: Container[int]) -> None:
        self._in_tasks = {key for key in [*self._in_tasks] if key in ids}

    def outlived(self, running: list[TrackedCall]) -> Iterator[int | None]:
        """The ids of the calls whose own code may yet go on, given those that are still running."""
        for call in running:
            yield module_call_id(call)
            if call.id not in self._in_tasks:
                yield module_call_id(call.parent)
        for reference in self._starters.keyrefs():
            if (work := reference()) is not None and self._may_go_on(work):
                yield self._starters[work]

    def _may_go_on(self, work: object) -> bool:
        match work:
            case asyncio.Task() if work.cancelling() and work not in self._with_calls:
                # Code often cancels a task, such as a heartbeat, and does not wait for its end.
                return not work.done() and _may_clean_up(work.get_coro())
            case asyncio.Future() | concurrent.futures.Future():
                return not work.done()
            case threading.Timer():
                return work.is_alive() and not work.finished.is_set()
            case threading.Thread():
                code = getattr(work, "_target", None) or type(work)
                return work.is_alive() and _package(getattr(code, "__module__", "")) not in _SERVING
        # The result of a `ThreadPool`'s jobs. That of `imap` shows their end only in private.
        return not work.ready() if hasattr(work, "ready") else vars(work)["_pool"] is not None


def _may_clean_up(awaited: Any) -> bool:
    """Whether a cancellation passes through code with a `try` or a `with`, which may make calls."""
    while frame := getattr(awaited, "cr_frame", None):
        if _package(frame.f_globals.get("__name__")) not in ("asyncio", "anyio") and any(
            step.opname == "PUSH_EXC_INFO" for step in dis.get_instructions(frame.f_code)
        ):
            return True
        awaited = awaited.cr_await
    return type(awaited).__name__.startswith("async_generator")  # whose frame is hidden


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def module_call_id(call: TrackedCall | None) -> int | None:
    """The id of a call, or for a block that of the module's call around it."""
    while call is not None and call.module is None:
        call = call.parent
    return None if call is None else call.id
