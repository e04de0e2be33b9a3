"""Which observers, interceptors and metadata apply: in a `with` block, or in the whole process."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Self

from msgflux.bridge.internal import AlsoAsync, setting
from msgflux.errors import UsageError
from msgflux.runtime._handle import RemovableHandle
from msgflux.runtime._interceptors import Interceptor
from msgflux.runtime._observers import ForwardHooks, checked_observer, merge


class Watchers:
    """Observers and interceptors. The tuples are replaced, never changed, so a call keeps its own.

    Attributes:
        active: Whether there is any. If none is, here or in the process, calls are not tracked.
    """

    __slots__ = ("active", "interceptors", "observers")

    def __init__(
        self, observers: tuple[ForwardHooks, ...] = (), interceptors: tuple[Interceptor, ...] = ()
    ) -> None:
        self.observers, self.interceptors = observers, interceptors
        self.active = bool(observers or interceptors)


class _Process(Watchers):
    """Those of the whole process, in every thread."""

    def __init__(self) -> None:
        super().__init__()
        self._registered: dict[object, ForwardHooks | Interceptor] = {}
        self._lock = threading.RLock()

    def add(self, watcher: ForwardHooks | Interceptor) -> RemovableHandle:
        key = object()

        def remove() -> None:
            with self._lock:
                del self._registered[key]
                self._update()

        with self._lock:
            self._registered[key] = watcher
            self._update()
        return RemovableHandle(remove)

    def _update(self) -> None:
        watchers = self._registered.values()
        self.observers = merge(one for one in watchers if isinstance(one, ForwardHooks))
        self.interceptors = tuple(one for one in watchers if isinstance(one, Interceptor))
        self.active = bool(watchers)


process = _Process()


class Scope(Watchers):
    """The sum of all the contexts that have been entered.

    Attributes:
        everywhere: The watchers that come before its own: the process's, unless it is isolated.
        outer: The scope to go back to when `owner` is left.
    """

    __slots__ = ("everywhere", "metadata", "outer", "owner")

    def __init__(
        self,
        observers: tuple[ForwardHooks, ...],
        interceptors: tuple[Interceptor, ...],
        metadata: Mapping[str, Any],
        everywhere: Watchers,
        outer: Scope | None = None,
        owner: object = None,
    ) -> None:
        super().__init__(observers, interceptors)
        self.metadata, self.everywhere = metadata, everywhere
        self.outer, self.owner = outer, owner

    def all_observers(self) -> tuple[ForwardHooks, ...]:
        first = self.everywhere.observers
        return merge(first, self.observers) if first and self.observers else first or self.observers

    def all_interceptors(self) -> tuple[Interceptor, ...]:
        return self.everywhere.interceptors + self.interceptors


current_scope: ContextVar[Scope] = ContextVar(
    "msgflux.scope",
    default=Scope((), (), MappingProxyType({}), process),  # noqa: B039 - never changed
)


def is_watched() -> bool:
    """Whether any observer or interceptor applies to a call made here."""
    return current_scope.get().active or process.active


def enter(
    owner: object,
    observers: tuple[ForwardHooks, ...] = (),
    interceptors: tuple[Interceptor, ...] = (),
    metadata: Mapping[str, Any] | None = None,
) -> Scope:
    """Add to the current scope, until `owner` leaves it."""
    outer = current_scope.get()
    metadata = MappingProxyType({**outer.metadata, **metadata}) if metadata else outer.metadata
    if outer.observers:
        observers = merge(outer.observers, observers)
    scope = Scope(
        observers, outer.interceptors + interceptors, metadata, outer.everywhere, outer, owner
    )
    current_scope.set(scope)
    return scope


def leave(variable: ContextVar[Any], owner: object) -> None:
    """Restore the scope that was current before `owner` was entered.

    Unlike a token, this lets many tasks enter one owner at once, and does nothing in a context
    that never entered it, such as that of a task which closes someone else's generator.
    """
    scope = variable.get()
    while scope is not None and scope.owner is not owner:
        scope = scope.outer
    if scope is not None:
        variable.set(scope.outer)


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Adds an interceptor, as the innermost, to the calls made in the block."""
    enter(interceptor, interceptors=(interceptor,))
    try:
        yield
    finally:
        leave(current_scope, interceptor)


def isolated() -> AbstractContextManager[None]:
    """Hides the calls made in the block from all the observers and interceptors around it."""
    return setting(current_scope, Scope((), (), current_scope.get().metadata, Watchers()))


class ExecutionContext(AlsoAsync):
    """Adds observers and metadata to the calls made inside a `with` block.

    Contexts nest and add up, and follow the block into its tasks and worker threads.

    Args:
        hooks: Observers of every call in the block.
        metadata: Facts about the run, such as a request id. Inner values win.
    """

    def __init__(
        self, *, hooks: Iterable[ForwardHooks] = (), metadata: Mapping[str, Any] | None = None
    ) -> None:
        if not hasattr(hooks, "__iter__"):
            raise UsageError("hooks= takes a list of observers: write hooks=[observer].")
        if metadata is not None and not isinstance(metadata, Mapping):
            raise UsageError('metadata= takes a dict, such as {"request_id": "r1"}.')
        self._observers = merge(map(checked_observer, hooks))
        self._metadata = dict(metadata) if metadata else None

    def __enter__(self) -> Self:
        enter(self, self._observers, metadata=self._metadata)
        return self

    def __exit__(self, *exc_info: object) -> None:
        leave(current_scope, self)


def register_global_hooks(hooks: ForwardHooks) -> RemovableHandle:
    """Let an observer see every call in the process, in every thread, until it is removed."""
    return process.add(checked_observer(hooks))
