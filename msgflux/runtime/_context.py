"""Who watches a run: observers, and the contexts that carry them."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from msgflux.basics.internal import is_async
from msgflux.bridge.internal import AlsoAsync
from msgflux.errors import UsageError
from msgflux.runtime._handle import RemovableHandle

if TYPE_CHECKING:
    from msgflux.runtime._call import Call, StandIn
    from msgflux.runtime._intercept import Interceptor


class ForwardHooks:
    """An observer: it sees every call in a run, and cannot change any.

    Both methods run inline, in the call's own context, and may be called from several threads
    at once. An exception in either is logged on the `msgflux` logger, without its text, and
    goes no further.
    """

    _takes_notes = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for method in ("on_forward_begin", "on_forward_end"):
            if is_async(getattr(cls, method)):
                raise UsageError(
                    f"{cls.__name__}.{method} is async, but observers run inline. Make it a plain "
                    "def, and hand slow work to a queue."
                )

    def on_forward_begin(self, call: Call) -> None:
        """Called before the module's pre-hooks."""

    def on_forward_end(self, call: Call) -> None:
        """Called once for each begin, after the module's post or error hooks."""

    def _note(
        self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], scope: Scope
    ) -> StandIn | None:
        """Begin an outermost call without a `Call`, if possible. Asked only if `_takes_notes`."""

    def _on_event(self, call: Call, type: str, data: Any) -> None:
        """Called for each event that a stream takes from the call."""

    def _propagate(self, headers: dict[str, str]) -> None:
        """Add the headers that let another process join this observer's trace."""

    def _log_of(self, call: Call) -> Any:
        """The call log that takes the entries which this call makes in another process, if any."""


class Scope:
    """The sum of all the contexts that have been entered."""

    __slots__ = ("interceptor", "metadata", "observers", "outer", "owner")

    def __init__(
        self,
        observers: tuple[ForwardHooks, ...],
        metadata: Mapping[str, Any],
        outer: Scope | None = None,
        owner: object = None,
        interceptor: Interceptor | None = None,
    ) -> None:
        self.interceptor = interceptor
        self.observers = observers
        self.metadata = metadata
        self.outer = outer
        self.owner = owner


current_scope: ContextVar[Scope] = ContextVar(
    "msgflux.scope",
    default=Scope((), MappingProxyType({})),  # noqa: B039 - never changed
)


def enter(
    owner: object,
    observers: tuple[ForwardHooks, ...],
    metadata: Mapping[str, Any] | None = None,
    interceptor: Interceptor | None = None,
) -> Scope:
    """Add to the current scope, until `owner` leaves it."""
    outer = current_scope.get()
    metadata = MappingProxyType({**outer.metadata, **metadata}) if metadata else outer.metadata
    if outer.observers:
        observers = merge(outer.observers, observers)
    scope = Scope(observers, metadata, outer, owner, interceptor or outer.interceptor)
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


def merge(*groups: Iterable[ForwardHooks]) -> tuple[ForwardHooks, ...]:
    """Join groups of observers, keeping each once, so that it gets one begin for each call."""
    return tuple({id(observer): observer for group in groups for observer in group}.values())


def _checked(observer: object) -> ForwardHooks:
    if isinstance(observer, ForwardHooks):
        return observer
    found = f"the class {observer.__name__}" if isinstance(observer, type) else repr(observer)
    raise UsageError(f"An observer is an instance of a ForwardHooks subclass, but got {found}.")


class ExecutionContext(AlsoAsync):
    """Adds observers and metadata to the calls made inside a `with` block.

    Contexts nest and add up, and follow the block into its tasks and fallback threads.

    Args:
        hooks: Observers of every call in the block.
        metadata: Facts about the run, such as a request id. Inner values win.
    """

    _interceptor: Interceptor | None = None

    def __init__(
        self, *, hooks: Iterable[ForwardHooks] = (), metadata: Mapping[str, Any] | None = None
    ) -> None:
        if not hasattr(hooks, "__iter__"):
            raise UsageError("hooks= takes a list of observers: write hooks=[observer].")
        if metadata is not None and not isinstance(metadata, Mapping):
            raise UsageError('metadata= takes a dict, such as {"request_id": "r1"}.')
        self._observers = tuple(map(_checked, hooks))
        if len(self._observers) > 1:
            self._observers = merge(self._observers)
        self._metadata = dict(metadata) if metadata else None

    def __enter__(self) -> Self:
        enter(self, self._observers, self._metadata, self._interceptor)
        return self

    def __exit__(self, *exc_info: object) -> None:
        leave(current_scope, self)


class _Process:
    """The observers of the whole process."""

    def __init__(self) -> None:
        self.observers: tuple[ForwardHooks, ...] = ()
        self.interceptor: Interceptor | None = None  # for a test that replays, in all its threads
        self._registered: dict[object, ForwardHooks] = {}
        self._lock = threading.RLock()

    def add(self, observer: ForwardHooks) -> RemovableHandle:
        key = object()

        def remove() -> None:
            with self._lock:
                self._registered.pop(key, None)
                self.observers = merge(self._registered.values())

        with self._lock:
            self._registered[key] = observer
            self.observers = merge(self._registered.values())
        return RemovableHandle(remove)


process = _Process()


def register_global_hooks(hooks: ForwardHooks) -> RemovableHandle:
    """Let an observer see every call in the process, in every thread, until it is removed."""
    return process.add(_checked(hooks))
