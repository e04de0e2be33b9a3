"""Tells a call's `on_work` of the tasks, threads and jobs that it starts. They may outlive it."""

import asyncio
import functools
import sys
from collections.abc import Callable
from contextvars import Context
from typing import Any

from msgflux.runtime._tracked import current_call, in_observer


def note_work(work: object) -> None:
    """The code that is running has started it."""
    call = current_call()
    if call is not None and call.on_work and not in_observer():
        for tell in call.on_work:
            tell(work, call)


def follow_tasks() -> None:
    """Have the event loops note their new tasks. uvloop may have been imported since last time."""
    _follow(asyncio.BaseEventLoop)
    if loop := getattr(sys.modules.get("uvloop"), "Loop", None):
        _follow(loop)


@functools.cache
def _follow(loop: Any) -> None:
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
