"""Values whose shape and dtype are known but which have not been computed."""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import DTypeLike

from msgflux.autodiff._messages import call_location
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._types import Array, DType, Params
from msgflux.errors import GradientError, OperationError


@final
class Pending:
    """Stands in a tensor where its array will be.

    With no operation it is a placeholder, which never gets a value.
    """

    __slots__ = ("__weakref__", "dtype", "operation", "shape", "slot")

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        operation: Deferred | None = None,
        slot: int = 0,
    ) -> None:
        self.shape: tuple[int, ...] = tuple(map(int, shape))
        self.dtype: DType = np.dtype(dtype)
        self.operation = operation
        self.slot = slot

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


Data: TypeAlias = Array | np.generic | Pending
"""What a tensor holds."""


def is_placeholder(value: object) -> bool:
    return type(value) is Pending and value.operation is None


def resolve(value: Any) -> Any:
    """The array that a value stands for, computed now if need be."""
    if type(value) is not Pending:
        return value
    operation = value.operation
    if operation is None:
        raise GradientError(
            f"The value of a {value!r} tensor is needed, but it has none: its function is being "
            "traced for all inputs of that shape. Replace the branch or conversion with np.where "
            "or another tensor operation, or move it out of the traced function."
        )
    if operation.operands is not None:
        operation.run()
    if operation.failure is not None:
        message, cause = operation.failure
        raise OperationError(message) from cause
    return operation.results[value.slot]


@dataclass(slots=True, eq=False, repr=False)
class Deferred:
    """One operation that has been put off, with the operand values that it was given.

    Args:
        primitive: The operation.
        operands: Its operands, some of which may be pending too.
        params: Its keyword parameters.
        context: Makes the `with` block in which it will run.
    """

    primitive: Operator
    operands: Sequence[object] | None  # None once it has run
    params: Params
    context: Callable[[], AbstractContextManager[object]] = nullcontext
    results: Sequence[Array] = ()
    failure: tuple[str, Exception] | None = None
    queue: weakref.ref[deque[Deferred]] | None = None  # that of its lazy tape
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _location: str = field(default_factory=call_location)

    def run(self) -> None:
        """Run this operation, after those that its tape queued before it."""
        queue = None if self.queue is None else self.queue()
        while queue is not None and self.operands is not None:
            try:
                earlier = queue.popleft()
            except IndexError:  # another thread has taken the rest
                break
            earlier._run_with_inputs()
        self._run_with_inputs()

    def _run_with_inputs(self) -> None:
        stack = [self]
        while stack:
            waiting = [
                value.operation
                for value in stack[-1].operands or ()
                if type(value) is Pending
                and value.operation
                and value.operation.operands is not None
            ]
            if waiting:
                stack += waiting
            else:
                stack.pop()._run_alone()

    def _run_alone(self) -> None:
        with self._lock:
            if self.operands is None:
                return
            inputs = (value.operation for value in self.operands if type(value) is Pending)
            self.failure = next((one.failure for one in inputs if one and one.failure), None)
            if self.failure is None:
                try:
                    values = [resolve(value) for value in self.operands]
                    with self.context():
                        output = self.primitive._forward(*values, **self.params)
                    self.results = self.primitive._each(output)
                except Exception as error:
                    # Without its traceback, whose frames would hold this operation in a cycle.
                    self.failure = (self._describe(error), error.with_traceback(None))
            self.operands = None

    def _describe(self, error: Exception) -> str:
        location = self._location or " outside any module"
        return (
            f"The operation {self.primitive.name}, recorded{location}, failed when it ran: "
            f"{type(error).__name__}: {error}"
        )
