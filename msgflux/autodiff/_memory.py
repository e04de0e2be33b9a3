"""Which tensors would share memory if they were NumPy's arrays.

Tensors never change, so `t += v` makes a new one. In NumPy, every other name and view of `t` would
show the new values. Here they are *spent* instead: using one raises.

It goes by the operations and not by the arrays, so that it holds for values not yet computed.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from msgflux.autodiff._types import Array, Shape

_MARKING = threading.Lock()  # threads may change different views of one memory


@dataclass(slots=True, eq=False)
class Memory:
    """The elements of one tensor that is no view.

    Attributes:
        changed: Which elements NumPy would have changed. A bool stands for all of them.
        place: The file and line of the last change.
        result: The id of the tensor that the last change gave.
    """

    shape: Shape
    is_parameter: bool
    changed: Array | bool = False
    place: str = ""
    result: int = 0


@dataclass(slots=True, eq=False)
class View:
    """All of a memory, or what `select` takes from the array of another view."""

    memory: Memory
    parent: View | None = None
    select: Callable[[Array], Array] | None = None

    def is_changed(self) -> bool:
        changed = self.memory.changed
        return changed if isinstance(changed, bool) else bool(self._of(changed).any())

    def mark(self, changed: bool) -> None:
        memory = self.memory
        with _MARKING:
            if self.parent is None:
                memory.changed = changed
                return
            mask = np.full(memory.shape, memory.changed)
            mask.flat[self._of(np.arange(mask.size).reshape(mask.shape))] = changed
            memory.changed = mask

    def _of(self, whole: Array) -> Array:
        """This view's part of an array that has the memory's shape."""
        steps, view = [], self
        while view.parent is not None and view.select is not None:
            steps.append(view.select)
            view = view.parent
        for select in reversed(steps):
            whole = select(whole)
        return whole
