"""Lets objects that hold locks, threads or sockets start afresh in a forked child."""

import os
import threading
import weakref
from typing import Protocol


class _Resettable(Protocol):
    def reset(self) -> None: ...


_objects: weakref.WeakSet[_Resettable] = weakref.WeakSet()


def reset_after_fork(instance: _Resettable) -> None:
    _objects.add(instance)


def _reset_all() -> None:
    for instance in list(_objects):
        instance.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)


class ForkSafeLock:
    """Holds a lock that is free again in a forked child."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        # Re-entrant, because the collector may close an abandoned coroutine while it is held.
        self.lock = threading.RLock()
