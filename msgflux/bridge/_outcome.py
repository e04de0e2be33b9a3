"""The result or the error of a call, on its way to another thread or task."""

from typing import Generic, TypeVar

from msgflux.basics.internal import is_internal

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


def unwrapped(error: BaseException) -> BaseException:
    """The error, or the `StopIteration` that Python wrapped in it as it left one of our coroutines.

    A plain caller knows of no coroutine, and expects what its `forward` raised.
    """
    stop, trace = error.__cause__, error.__traceback__
    if type(error) is not RuntimeError or not isinstance(stop, StopIteration):
        return error
    while trace is not None and is_internal(trace.tb_frame):
        trace = trace.tb_next
    return stop if trace is None else error
