"""A bound on how hard one step is used, by all callers together."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import anyio

from msgflux.basics.internal import count, positive
from msgflux.bridge.internal import Hold, Mode, Permits, Queueing, Ticket, guard, reset_after_fork
from msgflux.errors import ArgumentError, OverloadedError
from msgflux.nn._base import innermost
from msgflux.nn._invoke import Args, Kwargs
from msgflux.nn.flow._base import Flow, Shared, call_of, call_step
from msgflux.nn.flow._lambda import as_step
from msgflux.runtime.internal import TrackedCall, decide, on_lapse, recorded_decisions

_SLACK = 0.01  # seconds of oversleeping that later callers may make up for


class _Admission:
    """Callers take a permit, and then pass one at a time, an interval apart."""

    def __init__(self, concurrency: float, interval: float, max_waiting: float) -> None:
        self.permits = Permits(concurrency, lasting=True)
        self.queueing = Queueing()
        self._next_in_line = Permits(1, lasting=True)
        self._interval = interval
        self._max_waiting = max_waiting
        self._next_turn = -math.inf
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._waiting: set[Ticket] = set()

    def arrive(self, ticket: Ticket) -> bool | None:
        """True if the caller may start now, False if it is to `wait`, None if there is no room."""
        with guard.lock:
            now = time.monotonic()
            if (
                not self._interval or (not self._waiting and now >= self._next_turn)
            ) and ticket.try_acquire():
                self._next_turn = now + self._interval
                return True
            if len(self._waiting) >= self._max_waiting:
                return None
            self._waiting.add(ticket)
            return False

    async def wait(self, ticket: Ticket) -> None:
        with self.queueing.waiting():
            await ticket.acquire()
            if self._interval:
                turn, ready = Ticket(self._next_in_line), time.monotonic()
                await turn.acquire()
                try:
                    await anyio.sleep(max(self._next_turn - time.monotonic(), 0))
                    passed = max(self._next_turn, ready, time.monotonic() - _SLACK)
                    self._next_turn = passed + self._interval
                finally:
                    turn.release()

    def stop_waiting(self, ticket: Ticket) -> None:
        self._waiting.discard(ticket)


class Limit(Flow, Shared):
    """Makes callers wait their turn. It holds across all tasks, threads and loops of a process.

    An abandoned thread keeps its permit until it returns, so a `Limit` around a step that may
    hang keeps that step from taking every thread. It is not re-entrant: a step that calls its own
    `Limit` needs a second permit.

    Args:
        step: A module or a function.
        concurrency: How many calls may run at once.
        per_second: How many may start in a second. They are evenly spaced.
        max_waiting: How many callers may wait. One more gets `OverloadedError` at once.
    """

    _state: _Admission

    def __init__(
        self,
        step: Callable[..., Any],
        concurrency: int | None = None,
        per_second: float | None = None,
        max_waiting: int | None = None,
    ) -> None:
        self.step = as_step(self, step)
        if concurrency is None and per_second is None:
            raise ArgumentError("Limit needs concurrency=, per_second= or both.")
        self._concurrency = math.inf if concurrency is None else count("concurrency", concurrency)
        self._per_second = math.inf if per_second is None else positive("per_second", per_second)
        self._max_waiting = (
            math.inf if max_waiting is None else count("max_waiting", max_waiting, 0)
        )
        self._state = self._new_state()

    def _new_state(self) -> _Admission:
        return _Admission(self._concurrency, 1 / self._per_second, self._max_waiting)

    async def _flow(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        recorded, ticket = recorded_decisions(), Ticket(self._state.permits)
        with Hold(ticket):
            if (call := call_of(self)) is not None:
                call.on_wait = partial(self._give_way, call, ticket)
            if recorded is None:
                await self._admit(ticket, mode)
            elif recorded.get("refused"):
                self._refuse()
            else:
                on_lapse(partial(self._admit, ticket))
            with self._state.queueing.serving():
                return await call_step(self.step, mode, args, kwargs)

    def _give_way(self, call: TrackedCall, ticket: Ticket, waits: bool) -> None:
        """A step that waits in a durable run gives up its place, and queues again to go on."""
        if waits:
            ticket.release()
            call.on_lapse = partial(self._admit, ticket)

    async def _admit(self, ticket: Ticket, mode: Mode) -> None:
        admission = self._state
        admitted = admission.arrive(ticket)
        if admitted is None:
            self._refuse()
        if not admitted:
            try:
                await mode.settle(admission.wait(ticket), f"{self.name}, being full,")
            finally:
                admission.stop_waiting(ticket)

    def _refuse(self) -> NoReturn:
        decide(refused=True)
        raise OverloadedError(
            f"{innermost(self.step).name} is at its limit, and {self._max_waiting} callers are "
            "already waiting. Try again later, or raise max_waiting."
        )

    def extra_repr(self) -> str:
        limits = {
            "concurrency": self._concurrency,
            "per_second": self._per_second,
            "max_waiting": self._max_waiting,
        }
        return ", ".join(f"{name}={limit:g}" for name, limit in limits.items() if limit < math.inf)
