"""Where operations go when they do not run at once."""

import weakref
from collections import deque
from collections.abc import Sequence

from msgflux.autodiff._operator import Operator
from msgflux.autodiff._pending import Deferred, Pending
from msgflux.autodiff._tensor_base import TensorBase
from msgflux.autodiff._types import Params


class Stage:
    """Takes the operations of a block: a `LazyQueue`, or a `Trace`."""

    is_trace = False

    def admit(self, tensor: TensorBase) -> TensorBase:
        """The tensor to use in place of this operand."""
        return tensor

    def add(
        self,
        primitive: Operator,
        values: Sequence[object],
        flows: Sequence[bool],
        params: Params,
        outputs: Sequence[Pending],
    ) -> None:
        """Take note of an operation. `flows` says through which operands a gradient may pass."""
        raise NotImplementedError


class LazyQueue(Stage):
    """A lazy tape's operations that have not run, oldest first."""

    def __init__(self) -> None:
        self._waiting: deque[Deferred] = deque()

    def add(
        self,
        primitive: Operator,
        values: Sequence[object],
        flows: Sequence[bool],
        params: Params,
        outputs: Sequence[Pending],
    ) -> None:
        operation = outputs[0].operation
        if operation is not None:
            operation.queue = weakref.ref(self._waiting)
            self._waiting.append(operation)

    def count(self) -> int:
        return sum(operation.operands is not None for operation in self._waiting.copy())
