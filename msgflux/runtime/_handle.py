"""The handle that every registration returns."""

from collections.abc import Callable
from typing import Self


class RemovableHandle:
    """Undoes one registration, through `remove()` or at the end of a `with` block."""

    def __init__(self, undo: Callable[[], None] | None = None) -> None:
        self._undo = undo

    def remove(self) -> None:
        """Remove the hook. Calls under way keep it. Removing twice is harmless."""
        undo, self._undo = self._undo, None
        if undo is not None:
            undo()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.remove()

    def __reduce__(self) -> tuple[object, ...]:
        # A module may keep its own handles. Their copies must not reach back to the original.
        return RemovableHandle, ()
