"""Whether operations are recorded, and whether they run at once. Tapes enter these scopes."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar, cast

from msgflux.autodiff._node import Listener, Recording
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._pending import Deferred, Pending
from msgflux.autodiff._tensor_base import TensorBase
from msgflux.autodiff._types import Params
from msgflux.basics.internal import is_async, name_of
from msgflux.errors import UsageError
from msgflux.runtime.internal import follow_threads, leave

F = TypeVar("F", bound=Callable[..., Any])


class Staged(NamedTuple):
    """An operation that did not run at once."""

    primitive: Operator
    values: Sequence[object]
    flows: Sequence[bool]  # for each operand, whether a gradient may pass through it
    params: Params
    outputs: Sequence[Pending]


class Stage:
    """Takes the operations of a block: a `LazyQueue`, or a `Trace`."""

    is_trace = False

    def admit(self, tensor: TensorBase) -> TensorBase:
        """The tensor to use in place of this operand."""
        return tensor

    def add(self, staged: Staged) -> None:
        raise NotImplementedError


class LazyQueue(Stage):
    """A lazy tape's operations that have not run, oldest first."""

    def __init__(self) -> None:
        self._waiting: deque[Deferred] = deque()

    def add(self, staged: Staged) -> None:
        operation = staged.outputs[0].operation
        if operation is not None:
            operation.queue = weakref.ref(self._waiting)
            self._waiting.append(operation)

    def count(self) -> int:
        return sum(operation.operands is not None for operation in self._waiting.copy())


@dataclass(slots=True, eq=False)
class GradScope:
    """How operations are treated here.

    Attributes:
        recording: Set inside a gradient tape, unless `no_grad` has been entered since.
        paused: Inside `no_grad`, where results are constants by the user's own word.
        stage: Set where operations are put off: in a lazy tape, or while a graph is traced.
    """

    recording: Recording | None
    paused: bool
    stage: Stage | None
    outer: GradScope | None = None
    owner: object = None

    @property
    def tracing(self) -> bool:
        return self.stage is not None and self.stage.is_trace


grad_scope: ContextVar[GradScope] = ContextVar(
    "msgflux.autodiff",
    default=GradScope(None, False, None),  # noqa: B039 - never changed
)


def is_recording() -> bool:
    """Whether gradients are recorded here or, in a trace, where the trace began."""
    recording = grad_scope.get().recording
    return recording is not None and not recording.pretended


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
            is_trace = stage is not None and stage.is_trace  # it records for its own ends
            self.recording.pretended = not is_recording() and (is_trace or not record)
        if stage is None or (outer.tracing and not stage.is_trace):
            stage = outer.stage
        self._scope: GradScope | None = GradScope(
            self.recording, outer.paused and not record, stage, outer, self
        )

    def __enter__(self) -> Self:
        assert self._scope is not None
        follow_threads()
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
