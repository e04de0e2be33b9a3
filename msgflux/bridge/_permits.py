"""A first-come, first-served semaphore that threads and event loops can share."""

from collections import OrderedDict
from collections.abc import Callable

from msgflux.bridge._fork import ForkSafeLock, reset_after_fork
from msgflux.bridge._loops import Signal

guard = ForkSafeLock()  # one for all permits, because a ticket may wait for several at once


class Permits:
    """A number of permits, and the tickets that wait for one.

    Args:
        total: How many tickets may hold a permit at once.
        lasting: Whether these outlive a call, and so must all be free again in a forked child.
    """

    def __init__(self, total: float, *, lasting: bool = False) -> None:
        self._total = total
        self.reset()
        if lasting:
            reset_after_fork(self)

    def reset(self) -> None:
        self.holders: set[Ticket] = set()
        self.waiting: OrderedDict[Ticket, None] = OrderedDict()

    @property
    def free(self) -> bool:
        return len(self.holders) < self._total

    def resize(self, total: float) -> None:
        with guard.lock:
            self._total = total
            self.grant()

    def grant(self) -> None:
        """Hand the free permits to the tickets at the head of the queue. The lock is held."""
        while self.waiting and self.free:
            ticket = next(iter(self.waiting))
            ticket.take(self)
            if not ticket.notify():
                self.holders.discard(ticket)


class Ticket:
    """A claim on one permit, from whichever of its sources has one first."""

    __slots__ = ("_sources", "_wake", "source")

    def __init__(self, *sources: Permits) -> None:
        self._sources = sources
        self._wake: Callable[[], bool] | None = None
        self.source: Permits | None = None

    def try_acquire(self) -> bool:
        with guard.lock:
            for source in self._sources:
                if source.free:
                    self.take(source)
                    return True
            return False

    def acquire_or_queue(self, wake: Callable[[], bool]) -> bool:
        """Take a permit now, or have `wake` called with one. It returns False to pass it on."""
        with guard.lock:
            if self.try_acquire():
                return True
            self._wake = wake
            for source in self._sources:
                source.waiting[self] = None
            return False

    async def acquire(self) -> None:
        if self.try_acquire():
            return
        signal = Signal()
        if not self.acquire_or_queue(signal.set):
            try:
                await signal.wait()
            except BaseException:
                self.release()
                raise

    def release(self) -> None:
        """Give the permit back, or leave the queue. Harmless twice."""
        with guard.lock:
            self._leave_queues()
            source, self.source, self._wake = self.source, None, None
            if source is not None:
                source.holders.discard(self)
                source.grant()

    def take(self, source: Permits) -> None:
        self._leave_queues()
        self.source = source
        source.holders.add(self)

    def notify(self) -> bool:
        wake, self._wake = self._wake, None
        return wake is not None and wake()

    def _leave_queues(self) -> None:
        for source in self._sources:
            source.waiting.pop(self, None)
