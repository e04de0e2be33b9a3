"""Commits a session's journal and keeps its lease. One task serves it, and any may ask."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import TypeVar

import anyio

from msgflux.bridge.internal import Signal, cancellation
from msgflux.durable import _store as store
from msgflux.durable._database import Database, Transaction
from msgflux.durable._journal import Journal
from msgflux.errors import JournalError
from msgflux.runtime.internal import Safety

T = TypeVar("T")


class Writer:
    """The writer of one session.

    Args:
        claimed_at: A time on the monotonic clock before the lease began.

    Attributes:
        is_closing: Whether the session is ending, so that no external call may start.
        is_closed: Whether nothing more is journalled, either.
        effects: How many effects are under way.
        reads: How many other external calls are, besides waits.
    """

    def __init__(
        self,
        database: Database,
        claim: store.Claim,
        lease: float,
        journal: Journal,
        claimed_at: float,
    ) -> None:
        self.claim, self.lease = claim, lease
        self.is_closing = self.is_closed = False
        self.effects = self.reads = 0
        self._database, self._journal, self._renewed_at = database, journal, claimed_at
        self._is_lost = self._is_woken = False
        self._asked = self._stored = 0  # the numbers of the last commits to be asked for and made
        self._committing: list[Signal] = []
        self._unwinding: set[Signal] = set()
        self._server: Signal | None = None
        self._lock = threading.RLock()

    @property
    def holds_lease(self) -> bool:
        """By this process's own clock, which also runs while the process is stopped."""
        if monotonic() - self._renewed_at >= self.lease:
            self.lose()
        return not self._is_lost

    # For the run's calls

    async def commit(self) -> bool:
        """Wait until all that is in the journal so far is stored. False if it will not be."""
        with self._lock:
            if self._is_lost or self.is_closed:
                return False
            self._asked = number = self._asked + 1
            self._committing.append(done := Signal())
        self.wake()
        await done.wait()
        return self._stored >= number

    async def unwinding(self) -> BaseException:
        """Wait for the session to end. Gives what to raise, if the task is not cancelled."""
        with self._lock:
            self._unwinding.add(closed := Signal())
        try:
            if not self.is_closed:
                await closed.wait()
        finally:
            with self._lock:
                self._unwinding.discard(closed)
        await anyio.lowlevel.checkpoint()
        return cancellation()

    @contextmanager
    def under_way(self, safety: Safety | None) -> Iterator[None]:
        self._count(safety, 1)
        try:
            yield
        finally:
            self._count(safety, -1)
            if self.is_closing:
                self.wake()

    async def patiently(self, work: Callable[[Transaction], T]) -> T | None:
        """Try until the lease is over. If the database stays away, the session ends."""
        pause = 0.02
        while True:
            try:
                return await self._database.run(work, self.claim.key.id)
            except JournalError:
                if monotonic() + pause - self._renewed_at >= self.lease:
                    self.lose()
                    return None
            await anyio.sleep(pause)
            pause = min(2 * pause, 1)

    def lose(self) -> None:
        """The run may have another owner by now."""
        with self._lock:
            self._is_lost = self.is_closing = True
            self._release(len(self._committing))
        self.wake()

    # For the task that serves it

    def wake(self) -> None:
        with self._lock:
            self._is_woken, server, self._server = True, self._server, None
        if server is not None:
            server.set()

    async def pause(self, at_most: float = math.inf) -> None:
        """Wait until `wake` is called, unless it has been since the last pause."""
        with self._lock:
            self._server = woken = None if self._is_woken else Signal()
        if woken is not None:
            with anyio.move_on_after(at_most):
                await woken.wait()
        self._is_woken = False

    async def serve(self, at_most: float = math.inf) -> None:
        """Pause, and then commit if a call waits for that or the lease needs renewing."""
        renewal = self._renewed_at + self.lease / 3 - monotonic()
        await self.pause(at_most if self._is_lost else min(at_most, renewal))
        if not self._is_lost and (
            self._committing or monotonic() - self._renewed_at >= self.lease / 3
        ):
            await self._write()

    def close(self) -> None:
        """Let go of all that wait. The journal's last changes must have been taken."""
        with self._lock:
            self.is_closing = self.is_closed = True
            self._release(len(self._committing))
            for closed in self._unwinding:
                closed.set()

    async def _write(self) -> None:
        with self._lock:
            number, count, began = self._asked, len(self._committing), monotonic()
        changes, is_live = self._journal.changes(), None
        try:
            is_live = await self.patiently(
                partial(store.write, claim=self.claim, lease=self.lease, changes=changes)
            )
        finally:
            if is_live is None:
                self._journal.put_back(changes)
        if not is_live:
            self.lose()
            return
        with self._lock:
            self._stored, self._renewed_at = number, began
            self._release(count)

    def _release(self, count: int) -> None:
        for done in self._committing[:count]:
            done.set()
        del self._committing[:count]

    def _count(self, safety: Safety | None, change: int) -> None:
        with self._lock:
            if safety == "idempotent":
                self.reads += change
            elif safety != "wait":
                self.effects += change
