"""Whether operations are recorded, and whether they run at once. Tapes enter these scopes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self, TypeVar, cast

from msgflux.autodiff._recording import Listener, Recording
from msgflux.autodiff._stage import Stage
from msgflux.basics.internal import is_async, name_of
from msgflux.errors import UsageError
from msgflux.runtime.internal import leave

F = TypeVar("F", bound=Callable[..., Any])


class GradScope:
    """How operations are treated here.

    Attributes:
        recording: Set inside a gradient tape, unless `no_grad` has been entered since.
        paused: Inside `no_grad`, where results are constants by the user's own word.
        stage: Set where operations are put off: in a lazy tape, or while a graph is traced.
    """

    __slots__ = ("outer", "owner", "paused", "recording", "stage")

    def __init__(
        self,
        recording: Recording | None,
        paused: bool,
        stage: Stage | None,
        outer: GradScope | None = None,
        owner: object = None,
    ) -> None:
        self.recording = recording
        self.paused = paused
        self.stage = stage
        self.outer = outer
        self.owner = owner

    @property
    def tracing(self) -> bool:
        return self.stage is not None and self.stage.is_trace


grad_scope: ContextVar[GradScope] = ContextVar(
    "msgflux.autodiff",
    default=GradScope(None, False, None),  # noqa: B039 - never changed
)


class GradBlock:
    """A `with` block that may add to the enclosing scope, but never takes away from it."""

    def __init__(
        self, *, record: bool = False, stage: Stage | None = None, listener: Listener | None = None
    ) -> None:
        outer = self._outer = grad_scope.get()
        self.recording: Recording | None = None
        if record or outer.recording is not None:
            listeners = outer.recording.listeners if outer.recording is not None else ()
            self.recording = Recording(
                listeners if listener is None else (*listeners, listener), outer.recording
            )
        if stage is None or (outer.tracing and not stage.is_trace):
            stage = outer.stage
        self._scope: GradScope | None = GradScope(
            self.recording, outer.paused and not record, stage, outer, self
        )

    def __enter__(self) -> Self:
        assert self._scope is not None
        grad_scope.set(self._scope)
        return self

    def __exit__(self, *exc_info: object) -> None:
        leave(grad_scope, self)
        scope, outer, self._scope = self._scope, self._outer, None
        if self.recording is not None:
            self.recording.open = False
        # A task that outlives the block still holds its scope, and now gets the outer one's rules.
        assert scope is not None
        scope.recording, scope.paused, scope.stage = outer.recording, outer.paused, outer.stage


class no_grad:
    """Treats every result as a constant, in a `with` block or a decorated function.

    It holds for the current task or thread alone, and for those that it starts.
    """

    def __init__(self) -> None:
        pass

    def __enter__(self) -> None:
        outer = grad_scope.get()
        grad_scope.set(GradScope(None, True, outer.stage, outer, self))

    def __exit__(self, *exc_info: object) -> None:
        leave(grad_scope, self)

    def __call__(self, function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(
                f"no_grad cannot decorate the generator {name_of(function)}. "
                "Enter `with no_grad():` around the loop that reads it."
            )

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return cast(
            F, functools.wraps(function, updated=())(awaited if is_async(function) else plain)
        )
