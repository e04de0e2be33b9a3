"""Events, on their way from any code to the stream that listens."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import anyio

from msgflux.bridge import cancelled
from msgflux.bridge.internal import (
    SYNC,
    Mode,
    Permits,
    Signal,
    Ticket,
    cancellation,
    guard,
    run_on_loop,
    running_loop,
    setting,
)
from msgflux.errors import ArgumentError
from msgflux.runtime._context import current_scope
from msgflux.runtime._tracked import current_call

# The type of a delta that is no part of the answer. As a type, the mark survives a tape and the
# way from another process. Readers of `astream` get it as a plain delta.
INNER_DELTA = "inner_delta"


class Event(NamedTuple):
    """Something that a call said while it ran.

    Attributes:
        type: `"delta"` for a piece of the output; `"progress"` by default; or any other name.
        data: What was emitted.
        path: The path of the call that emitted it.
        call_id: That call's id, or `None` outside any module.
    """

    type: str
    data: Any
    path: str
    call_id: int | None


class Channel:
    """A bounded buffer with one reader. Writers may be on any thread or loop."""

    def __init__(self, size: int) -> None:
        self.room = Permits(size)
        self.closed = False
        self.takes_inner_deltas = True
        self._events: deque[tuple[Event, Ticket]] = deque()
        self._readers: list[Signal] = []

    def put(self, event: Event, ticket: Ticket) -> None:
        with guard.lock:
            if not self.closed:
                self._events.append((event, ticket))
                self._wake()

    async def get(self) -> Event | None:
        """The next event, or `None` once the channel is closed and empty."""
        while True:
            with guard.lock:
                if self._events:
                    event, ticket = self._events.popleft()
                    ticket.release()
                    return event
                if self.closed:
                    return None
                self._readers.append(signal := Signal())
            try:
                await signal.wait()
            finally:
                with guard.lock, suppress(ValueError):
                    self._readers.remove(signal)

    def close(self, *, drop: bool) -> None:
        with guard.lock:
            self.closed = True
            while drop and self._events:
                self._events.pop()[1].release()
            self.room.resize(math.inf)
            self._wake()

    def _wake(self) -> None:
        while self._readers:
            self._readers.pop().set()


class Listener(NamedTuple):
    channel: Channel
    # One for each enclosing attempt, innermost first. Each is asked whether a delta may pass.
    commits: tuple[Callable[[], bool], ...] = ()
    inner: bool = False  # whether the code here works for an agent, and not for the reader

    def type_for(self, type: str) -> str:
        return INNER_DELTA if self.inner and type == "delta" else type

    def takes(self, type: str) -> bool:
        """Whether an event of this type may pass. A delta commits the attempts around it."""
        if self.type_for(type) == INNER_DELTA and not self.channel.takes_inner_deltas:
            return False
        commits = self.commits if type in ("delta", INNER_DELTA) else ()
        return not self.channel.closed and all(ask() for ask in commits)


current_listener: ContextVar[Listener | None] = ContextVar("msgflux.listener", default=None)


def is_listening() -> bool:
    listener = current_listener.get()
    return listener is not None and not listener.channel.closed


class Commitment:
    """For `attempting`: lets every delta pass, and remembers whether there was one."""

    done = False

    def __call__(self) -> bool:
        self.done = True
        return True


@contextmanager
def attempting(commit: Callable[[], bool]) -> Iterator[None]:
    """Ask `commit` before each delta from this block. After the block, none passes."""
    outer = current_listener.get()
    if outer is None:
        yield
        return
    running = True
    listener = outer._replace(commits=(lambda: running and commit(), *outer.commits))
    try:
        with setting(current_listener, listener):
            yield
    finally:
        running = False


def inner_deltas() -> AbstractContextManager[None]:
    """Mark the deltas from this block, at any depth, as no part of the answer."""
    outer = current_listener.get()
    return setting(current_listener, outer and outer._replace(inner=True))


async def aemit(data: Any, *, type: str = "progress") -> None:
    """Send an event to the stream that listens, waiting while its buffer is full.

    With no listener, this does nothing.

    Args:
        data: Anything. It is not copied.
        type: `"delta"` marks output: once an attempt under `Retry`, `Fallback` or `Race` has
            delivered one, it is the only attempt. Other types commit nothing.
    """
    listener = current_listener.get()
    if listener is not None:
        await anyio.lowlevel.checkpoint()
        ticket = Ticket(listener.channel.room)
        await ticket.acquire()
        _deliver(listener, ticket, type, data)


def emit(data: Any, *, type: str = "progress") -> None:
    """`aemit`, for plain code. On a loop's own thread it cannot wait, so the buffer stretches."""
    listener = current_listener.get()
    if listener is None:
        return
    ticket = Ticket(listener.channel.room)
    if running_loop() is None:
        if cancelled():
            raise cancellation()
        if not ticket.try_acquire():
            run_on_loop(ticket.acquire, "emit")
    else:
        ticket.try_acquire()
    _deliver(listener, ticket, type, data)


async def emit_in(mode: Mode, data: object, type: str) -> None:
    """`emit` or `aemit`, for logic that is written once."""
    if mode is SYNC:
        emit(data, type=type)
    else:
        await aemit(data, type=type)


async def relay(event: Event) -> None:
    """Pass on an event from another process, whose own tapes have seen it."""
    listener = current_listener.get()
    if listener is not None:
        ticket = Ticket(listener.channel.room)
        await ticket.acquire()
        if listener.takes(event.type):
            listener.channel.put(event._replace(type=listener.type_for(event.type)), ticket)
        else:
            ticket.release()


def _deliver(listener: Listener, ticket: Ticket, type: str, data: Any) -> None:
    if not isinstance(type, str) or not type or not type.isprintable():
        ticket.release()
        raise ArgumentError(f"An event's type is a short name on one line, not {type!r}.")
    if not listener.takes(type):
        ticket.release()
        return
    call, type = current_call(), listener.type_for(type)
    if call is None:
        listener.channel.put(Event(type, data, "", None), ticket)
    elif any(one.withholds(call, type, data) for one in current_scope.get().interceptors):
        ticket.release()
    else:
        call.tell("_on_event", call, type, data)
        listener.channel.put(Event(type, data, call.path, call.id), ticket)
