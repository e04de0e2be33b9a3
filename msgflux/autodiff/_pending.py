"""Values whose shape and dtype are known but which have not been computed."""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from msgflux.autodiff._scope import Block, grad_scope
from msgflux.errors import GradientError, OperationError
from msgflux.runtime.internal import current_call

if TYPE_CHECKING:
    from msgflux.autodiff._operator import Operator
    from msgflux.autodiff._tensor import Tensor


class Pending:
    """Stands in a tensor where its array will be.

    With no operation it is a placeholder, which never gets a value.
    """

    __slots__ = ("__weakref__", "dtype", "operation", "shape", "slot")

    def __init__(
        self, shape: Sequence[int], dtype: Any, operation: Deferred | None = None, slot: int = 0
    ) -> None:
        self.shape: tuple[int, ...] = tuple(map(int, shape))
        self.dtype: np.dtype[Any] = np.dtype(dtype)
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
        queue = None if operation.queue is None else operation.queue()
        if queue is not None:
            queue.run_until(operation)
        operation.settle()
    if operation.failure is not None:
        message, cause = operation.failure
        raise OperationError(message) from cause
    return operation.results[value.slot]


class Deferred:
    """One operation that has been put off, with the operand values that it was given."""

    __slots__ = (
        "_guarded",
        "_lock",
        "_place",
        "failure",
        "operands",
        "params",
        "primitive",
        "queue",
        "results",
    )

    def __init__(
        self, primitive: Operator, operands: Sequence[Any], params: Mapping[str, Any]
    ) -> None:
        self.primitive = primitive
        self.operands: Sequence[Any] | None = operands  # None once it has run
        self.params = params
        self.results: Sequence[Any] = ()
        self.failure: tuple[str, Exception] | None = None
        self.queue: weakref.ref[Queue] | None = None
        self._lock = threading.Lock()
        self._guarded = primitive._foreign and grad_scope.get().recording is not None
        call = current_call()
        self._place = None if call is None else (call.name, call.path)

    def settle(self) -> None:
        """Run this operation, after whichever of those that it depends on have not run."""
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
                stack.pop()._run()

    def _run(self) -> None:
        with self._lock:
            if self.operands is None:
                return
            inputs = (value.operation for value in self.operands if type(value) is Pending)
            self.failure = next((one.failure for one in inputs if one and one.failure), None)
            if self.failure is None:
                try:
                    output = self._compute([resolve(value) for value in self.operands])
                    self.results = (output,) if self.primitive.outputs == 1 else output
                except Exception as error:
                    # Without its traceback, whose frames would hold this operation in a cycle.
                    self.failure = (self._describe(error), error.with_traceback(None))
            self.operands = None

    def _compute(self, values: Sequence[Any]) -> Any:
        if not self._guarded:
            return self.primitive._forward(*values, **self.params)
        # Users' code may close over a recorded tensor. That must raise, even after the tape ends.
        with Block(record=True):
            return self.primitive._forward(*values, **self.params)

    def _describe(self, error: Exception) -> str:
        place = "outside any module"
        if self._place is not None:
            name, path = self._place
            place = f"in {name} at {path!r}" if path else f"in {name}"
        return (
            f"The operation {self.primitive.name}, recorded {place}, failed when it ran: "
            f"{type(error).__name__}: {error}"
        )


class Stage:
    """Where operations go instead of running."""

    is_trace = False

    def admit(self, tensor: Tensor) -> Tensor:
        """The tensor to use in place of this operand."""
        return tensor

    def add(
        self,
        primitive: Operator,
        values: Sequence[Any],
        flows: Sequence[bool],
        params: Mapping[str, Any],
        outputs: Sequence[Pending],
    ) -> None:
        """Take note of an operation. `flows` says through which operands a gradient may pass."""
        raise NotImplementedError


class Queue(Stage):
    """A lazy tape's operations that have not run, oldest first. Its head is the cursor."""

    def __init__(self) -> None:
        self._waiting: deque[Deferred] = deque()

    def add(
        self,
        primitive: Operator,
        values: Sequence[Any],
        flows: Sequence[bool],
        params: Mapping[str, Any],
        outputs: Sequence[Pending],
    ) -> None:
        operation = outputs[0].operation
        if operation is not None:
            operation.queue = weakref.ref(self)
            self._waiting.append(operation)

    def run_until(self, last: Deferred) -> None:
        while last.operands is not None:
            try:
                operation = self._waiting.popleft()
            except IndexError:  # another thread has taken the rest
                return
            operation.settle()

    def count(self) -> int:
        return sum(operation.operands is not None for operation in self._waiting.copy())
