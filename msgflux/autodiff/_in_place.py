"""`t += v` and its kin. `_memory` knows which other tensors they spend."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from msgflux.autodiff._dispatch import FUNCTIONS
from msgflux.autodiff._tensor_base import TensorBase, memory_view
from msgflux.errors import ShapeError, UsageError
from msgflux.runtime.internal import in_observer

T = TypeVar("T", bound=TensorBase)


def in_place(ufunc: np.ufunc) -> Callable[[T, object], T]:
    """It gives a new tensor, and spends those that would have changed in NumPy."""

    def update(self: T, other: object) -> T:
        view = memory_view(self)
        if view.memory.is_parameter:
            raise parameter_in_place()
        result: T = FUNCTIONS[ufunc](self, other)
        if self.shape:  # NumPy's scalars are replaced, so they may change their type
            result = _fitted(result, self)
        if not in_observer():
            caller = sys._getframe(1)
            view.memory.place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
            view.memory.result = id(result)
            view.mark(changed=True)
        return result

    return update


def _fitted(result: Any, target: TensorBase) -> Any:
    """The result of an in-place operator, as NumPy would store it in the target."""
    fix = "Write `t = t + v`, whose result may have another shape and dtype."
    if result.shape != target.shape:
        raise ShapeError(f"A result of shape {result.shape} does not fit {target.shape}. {fix}")
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise UsageError(f"A {result.dtype} result does not fit a tensor of {target.dtype}. {fix}")
    return result if result.dtype == target.dtype else result.astype(target.dtype)


def parameter_in_place() -> UsageError:
    return UsageError(
        "A parameter, or a view of one, is not changed in place. For a new tensor, write "
        "`t = t + v`. To move the parameter, write `p.assign(p.value() - step)`, or use an "
        "optimizer from msgflux.optim."
    )
