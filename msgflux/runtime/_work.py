"""Tells a call's `on_work` of the tasks, threads and jobs that it starts. They may outlive it."""

import asyncio
import functools
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from typing import Any

import anyio.to_thread

from msgflux.runtime._tracked import current_call, in_observer


def note_work(work: object) -> None:
    """The code that is running has started it."""
    call = current_call()
    if call is not None and call.on_work and not in_observer():
        for tell in call.on_work:
            tell(work, call)


def follow_async_work() -> None:
    """Install the wrappers that are lacking: uvloop may have been imported since last time."""
    _follow_anyio_jobs()
    _follow_tasks(asyncio.BaseEventLoop)
    if loop := getattr(sys.modules.get("uvloop"), "Loop", None):
        _follow_tasks(loop)


@functools.cache
def _follow_tasks(loop: Any) -> None:
    create: Callable[..., object] = loop.create_task

    @functools.wraps(create)
    def create_task(*args: Any, **kwargs: Any) -> object:
        task = create(*args, **kwargs)
        context: Context | None = kwargs.get("context")
        if context is None:
            note_work(task)
        else:
            context.copy().run(note_work, task)
        return task

    loop.create_task = create_task


@functools.cache
def _follow_anyio_jobs() -> None:
    """Their threads serve one job after another, and go on with one whose caller has left."""
    run = anyio.to_thread.run_sync

    @functools.wraps(run)
    async def run_sync(func: Callable[..., object], *args: Any, **options: Any) -> object:
        def job() -> object:
            try:
                return func(*args)
            finally:
                ended.set_result(None)

        note_work(ended := Future[None]())
        return await run(job, **options)

    vars(anyio.to_thread)["run_sync"] = run_sync
