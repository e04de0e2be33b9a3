"""The limit on blocking calls, and how a thread that waits lends its place under it."""

from __future__ import annotations

from contextvars import ContextVar

from msgflux.bridge._permits import Permits, Ticket, guard
from msgflux.bridge._variables import restore
from msgflux.errors import ArgumentError

_slots = Permits(64, lasting=True)
loans: ContextVar[tuple[Permits, ...]] = ContextVar("msgflux.bridge.loans", default=())
_holds: ContextVar[tuple[Hold, ...]] = ContextVar("msgflux.bridge.holds", default=())


def set_thread_limit(limit: int) -> None:
    """Set how many blocking calls may run at once, across the process. The default is 64."""
    if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
        raise ArgumentError(f"The thread limit must be a whole number from 1 up, not {limit!r}.")
    _slots.resize(limit)


class Slot(Ticket):
    """One blocking call's claim: on what its callers lend, or else on the thread limit."""

    __slots__ = ("_holds", "_loan")

    def __init__(self) -> None:
        super().__init__(*loans.get(), _slots)
        # The thread waits while its nested calls run, so one of them at a time may use its slot.
        self._loan = Permits(1)

    def occupy(self) -> None:
        """Called once it is acquired, in the caller's context."""
        self._holds = _holds.get()
        for hold in self._holds:
            hold.share(1)

    def lend(self) -> None:
        """Called in the thread's context."""
        loans.set((self._loan,))

    def vacate(self) -> None:
        for hold in self._holds:
            hold.share(-1)
        # An abandoned nested thread may still be using the slot. Queue behind it, for good.
        if Ticket(self._loan).acquire_or_queue(self._returned):
            self.release()

    def _returned(self) -> bool:
        self.release()
        return True


class Hold:
    """Keeps a ticket until a `with` block has ended and every thread started in it has too."""

    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket
        self._users = 1

    def __enter__(self) -> None:
        self._token = _holds.set((*_holds.get(), self))

    def __exit__(self, *exc_info: object) -> None:
        self.share(-1)
        restore(self._token)

    def share(self, change: int) -> None:
        with guard.lock:
            self._users += change
            if not self._users:
                self._ticket.release()
