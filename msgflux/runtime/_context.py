"""Which observers, interceptors, metadata and dependencies apply: in a block, or everywhere."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Self, TypeVar, cast
from weakref import WeakSet

from msgflux.bridge.internal import AlsoAsync, guard, setting
from msgflux.errors import UsageError
from msgflux.runtime._handle import RemovableHandle
from msgflux.runtime._interceptors import Interceptor
from msgflux.runtime._observers import ForwardHooks, checked_observer, merge
from msgflux.runtime._threads import BlockState, follow_threads

T = TypeVar("T")


class Watchers:
    """Observers and interceptors. The tuples are replaced, never changed, so a call keeps its own.

    Attributes:
        active: Whether there is any. If none is, here or in the process, calls are not tracked.
    """

    __slots__ = ("__weakref__", "active", "interceptors", "observers")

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
        follow_threads()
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


class Scope(Watchers, BlockState):
    """The sum of all the contexts that have been entered.

    Attributes:
        deps: The dependencies, innermost first.
        everywhere: The watchers that come before its own: the process's, unless it is isolated.
        outer: The scope to go back to when `owner` is left.
    """

    __slots__ = ("_copies", "deps", "everywhere", "metadata", "outer", "owner")

    def __init__(
        self,
        observers: tuple[ForwardHooks, ...],
        interceptors: tuple[Interceptor, ...],
        metadata: Mapping[str, Any],
        deps: tuple[object, ...],
        everywhere: Watchers,
        outer: Scope | None = None,
        owner: object = None,
    ) -> None:
        super().__init__(observers, interceptors)
        self.metadata, self.deps, self.everywhere = metadata, deps, everywhere
        self.outer, self.owner = outer, owner
        self._copies: WeakSet[Scope] | None = None  # those that new threads have

    def all_observers(self) -> tuple[ForwardHooks, ...]:
        first = self.everywhere.observers
        return merge(first, self.observers) if first and self.observers else first or self.observers

    def all_interceptors(self) -> tuple[Interceptor, ...]:
        return self.everywhere.interceptors + self.interceptors

    def for_thread(self) -> Scope:
        """Its watchers stay, since they must know of an effect that comes late."""
        copy = Scope(self.observers, self.interceptors, self.metadata, self.deps, self.everywhere)
        with guard.lock:
            self._share_with(copy)
        return copy

    def end(self) -> None:
        """Its block is left, so its threads get the metadata and dependencies of the one around."""
        with guard.lock:
            while self._copies and self.outer is not None:
                self.outer._share_with(self._copies.pop())

    def _share_with(self, copy: Scope) -> None:
        source = self.outer if self.owner is None and self.outer else self  # a copy has no owner
        copy.metadata, copy.deps, copy.outer = source.metadata, source.deps, source
        source._copies = source._copies or WeakSet()
        source._copies.add(copy)


current_scope: ContextVar[Scope] = ContextVar(
    "msgflux.scope",
    default=Scope((), (), MappingProxyType({}), (), process),  # noqa: B039 - never changed
)


def is_watched() -> bool:
    """Whether any observer or interceptor applies to a call made here."""
    return current_scope.get().active or process.active


def enter(
    owner: object,
    observers: tuple[ForwardHooks, ...] = (),
    interceptors: tuple[Interceptor, ...] = (),
    metadata: Mapping[str, Any] | None = None,
    deps: tuple[object, ...] = (),
) -> Scope:
    """Add to the current scope, until `owner` leaves it."""
    follow_threads()
    outer = current_scope.get()
    metadata = MappingProxyType({**outer.metadata, **metadata}) if metadata else outer.metadata
    if outer.observers:
        observers = merge(outer.observers, observers)
    interceptors, deps = outer.interceptors + interceptors, deps + outer.deps
    scope = Scope(observers, interceptors, metadata, deps, outer.everywhere, outer, owner)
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
        if isinstance(scope, Scope):
            scope.end()


@contextmanager
def intercepting(
    interceptor: Interceptor, metadata: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Adds an interceptor, as the innermost, to the calls made in the block.

    `metadata` takes the place of all that the contexts around it have.
    """
    scope = enter(interceptor, interceptors=(interceptor,))
    if metadata is not None:
        scope.metadata = MappingProxyType(metadata)
    try:
        yield
    finally:
        leave(current_scope, interceptor)


def isolated() -> AbstractContextManager[None]:
    """Hides the calls made in the block from all the observers and interceptors around it."""
    outer = current_scope.get()
    return setting(current_scope, Scope((), (), outer.metadata, outer.deps, Watchers()))


def observed_only() -> AbstractContextManager[None]:
    """The block keeps the observers around it, but no interceptor, metadata or dependency."""
    outer = current_scope.get()
    scope = Scope(outer.observers, (), MappingProxyType({}), (), outer.everywhere)
    return setting(current_scope, scope)


class ExecutionContext(AlsoAsync):
    """Adds observers, metadata and dependencies to the calls made inside a `with` block.

    Contexts nest and add up, and follow the block into its tasks and threads.

    Args:
        hooks: Observers of every call in the block.
        metadata: Facts about the run, such as a request id. Inner values win.
        deps: Live objects, such as a database, for `mf.dependency` to find. No tape holds them.
    """

    def __init__(
        self,
        *,
        hooks: Iterable[ForwardHooks] = (),
        metadata: Mapping[str, Any] | None = None,
        deps: list[Any] | tuple[object, ...] = (),
    ) -> None:
        if not hasattr(hooks, "__iter__"):
            raise UsageError("hooks= takes a list of observers: write hooks=[observer].")
        if metadata is not None and not isinstance(metadata, Mapping):
            raise UsageError('metadata= takes a dict, such as {"request_id": "r1"}.')
        if not isinstance(deps, list | tuple):
            raise UsageError("deps= takes a list of objects: write deps=[database].")
        self._deps = tuple(deps)[::-1]  # a later one counts as further in
        self._observers = merge(map(checked_observer, hooks))
        self._metadata = dict(metadata) if metadata else None

    def __enter__(self) -> Self:
        enter(self, self._observers, metadata=self._metadata, deps=self._deps)
        return self

    def __exit__(self, *exc_info: object) -> None:
        leave(current_scope, self)


# With any observer at all, calls are tracked, and so have paths and places.
TRACKED = ExecutionContext(hooks=[ForwardHooks()])


def metadata() -> Mapping[str, Any]:
    """The metadata of the contexts around this code, read-only.

    A tape records it and a replay restores it, so a user's identity belongs here.
    """
    scope = current_scope.get()
    found = scope.metadata
    for interceptor in scope.interceptors:
        found = interceptor.shown(found)
    return found


def dependency(kind: type[T] | Callable[..., T]) -> T:
    """The innermost instance of this class among the `deps` of the contexts around this code.

    Raises:
        UsageError: If there is none.
    """
    if not isinstance(kind, type):
        raise UsageError(f"dependency takes a class, not an instance of {type(kind).__name__}.")
    for one in current_scope.get().deps:
        if isinstance(one, kind):
            return cast(T, one)
    raise UsageError(
        f"No {kind.__name__} is among the dependencies here. Make the call inside "
        "`with mf.ExecutionContext(deps=[...])`. The step of a Batch or a Remote has none."
    )


def register_global_hooks(hooks: ForwardHooks) -> RemovableHandle:
    """Let an observer see every call in the process, in every thread, until it is removed."""
    return process.add(checked_observer(hooks))
