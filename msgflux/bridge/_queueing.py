"""Keeps threads that wait for a shared step from starving it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from msgflux.bridge._permits import Permits, guard
from msgflux.bridge._slots import loans
from msgflux.bridge._thread_calls import current_thread_call
from msgflux.bridge._variables import setting


class Queueing:
    """Threads that wait for a shared step lend it one slot.

    Otherwise they could take every slot between them, and leave none for what they wait for.
    """

    def __init__(self) -> None:
        self._loan = Permits(0, lasting=True)
        self._threads = 0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        lends = current_thread_call() is not None
        self._count(lends)
        try:
            yield
        finally:
            self._count(-lends)

    def serving(self) -> AbstractContextManager[None]:
        return setting(loans, (*loans.get(), self._loan))

    def _count(self, change: int) -> None:
        if change:
            with guard.lock:
                self._threads += change
                self._loan.resize(min(self._threads, 1))
