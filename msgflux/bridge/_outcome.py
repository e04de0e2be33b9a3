"""The result or the error of a call, on its way to another thread or task."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Outcome(Generic[T]):
    """Gives its error up when it raises it.

    A future would keep it, in a cycle with the frames of its traceback, and so keep the failed
    call's arguments until the collector runs.
    """

    __slots__ = ("error", "value")
    value: T

    def __init__(self) -> None:
        self.error: BaseException | None = None

    def unwrap(self) -> T:
        if self.error is None:
            return self.value
        try:
            raise self.error
        finally:
            self.error = None
