"""One call from its beginning to its end. It is tracked only while it is watched or intercepted."""

from __future__ import annotations

import copy
import itertools
import os
import sys
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar, Token
from time import perf_counter_ns, time_ns
from typing import Any

from msgflux.bridge.internal import Mode, is_cancellation, restore, setting, unwrapped
from msgflux.runtime._call import Call, Status
from msgflux.runtime._external import External
from msgflux.runtime._keys import Decisions, Place, Position
from msgflux.runtime._observers import ForwardHooks, log_failure

next_call_id = itertools.count(1).__next__

_OnWork = tuple[Callable[[object, "TrackedCall"], None], ...]


class Trace:
    """What an outermost call shares with all the calls inside it."""

    __slots__ = ("_epoch", "_ids")

    def __init__(self, id: str | None = None) -> None:
        # One reading of the wall clock serves the whole tree of calls, so children always nest.
        self._epoch = time_ns() - perf_counter_ns()
        self._ids = [] if id is None else [id]

    @property
    def id(self) -> str:
        if not self._ids:
            self._ids.append(os.urandom(16).hex())  # if two threads do this, the first one counts
        return self._ids[0]

    def now_ns(self) -> int:
        return self._epoch + perf_counter_ns()


class TrackedCall(Call):
    """A call, with what msgflux itself keeps of it. It is made inside the current one.

    Attributes:
        caller: The parent, unless this call starts a run of its own.
        root: The module whose tree names the paths. `None` for a block outside all modules.
        wrapper: Whether the module shares the path of its step.
        position: The branch, item, attempt or turn of its caller that it belongs to, if any.
        decisions: What timing has decided in it.
        recorded: The decisions that an interceptor wants it to follow, if any.
        on_lapse: What it must do if those lapse, since a call inside it is really made.
        on_wait: Told when a call directly inside it comes to do nothing but wait, or goes on.
        on_work: Each is told of a task, a thread or a job that it, or a call inside it, starts.
        has_dropped: Says whether it has given up on a call directly inside it, as at a deadline.
        parked: Whether its durable run is being put aside, so that a cancellation is no failure.
        external: What is known of it, if it reaches outside.
        after_failure: Whether the code that made it had seen a failure since its caller began.
        key_seed: What its idempotency keys derive from, once that is needed.
        keys_given: How many of those it has asked for.
    """

    __slots__ = (
        "_entered",
        "_handling",
        "_key",
        "_observers",
        "after_failure",
        "caller",
        "decisions",
        "external",
        "has_dropped",
        "key_seed",
        "keys_given",
        "on_lapse",
        "on_wait",
        "on_work",
        "parked",
        "position",
        "recorded",
        "root",
        "trace",
        "wrapper",
    )

    parent: TrackedCall | None

    def __init__(
        self,
        module: object,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        metadata: Mapping[str, Any],
        wrapper: bool = False,
    ) -> None:
        self.id = next_call_id()
        self.parent = self.caller = parent = _current.get()[0]
        self.module, self.name, self.wrapper = module, name, wrapper
        self.args, self.kwargs, self.metadata = args, kwargs, metadata
        self.root: Any = module
        self.path = ""
        self.attributes, self.output, self.error, self.status = {}, None, None, "running"
        self.position: Position | None = None
        self.decisions: Decisions = {}
        self.recorded: Decisions | None = None
        self.on_lapse: Callable[[Mode], Awaitable[None]] | None = None
        self.on_wait: Callable[[bool], None] | None = None
        self.on_work: _OnWork = () if parent is None else parent.on_work
        self.has_dropped: Callable[[TrackedCall], bool] | None = None
        self.external: External | None = None
        self.key_seed: str | None = None
        self.keys_given, self.replayed, self.parked = 0, False, False
        # A failure is seen as a call that failed in this task, or as an exception being handled.
        self._handling: int = 0 if (error := sys.exception()) is None else id(error)
        self.after_failure = parent is not None and (
            _last_failed.get() > parent.id or self._handling not in (0, parent._handling)
        )
        self._key: str | None = None
        self._observers: tuple[ForwardHooks, ...] = ()  # only while it runs
        self._entered: tuple[list[TrackedCall], Token[_Cell]] | None = None
        self.trace: Trace = Trace() if parent is None else parent.trace
        given_by, position = _next_position.get()
        if parent is not None and given_by == parent.id:
            self._take(position)
        self.start_ns, self.duration_ns = self.trace.now_ns(), 0

    def _take(self, position: Position | None) -> None:
        self.position = position
        if position is None:
            self.caller = None
        else:
            self.attributes = {f"flow.{position.shown_as}": position.label, **position.attributes}

    @property
    def trace_id(self) -> str:
        return self.trace.id

    @property
    def key(self) -> str:
        """Its place in the run. A replay sets it to that of the recorded call that it matched."""
        if self._key is None:
            self._key = self.place.key_of(self.name, self.path, self.wrapper)
        return self._key

    @key.setter
    def key(self, key: str) -> None:
        self._key = key

    @property
    def place(self) -> Place:
        """Where it was made from."""
        caller = self.caller
        if caller is None:
            return Place()
        if caller.module is None:
            return caller.place.in_block(caller.path).at(self.position)
        above = caller.place if caller.wrapper else Place()
        return above.in_call(caller.key, caller.name, caller.path, caller.wrapper).at(self.position)

    def begin(self, observers: tuple[ForwardHooks, ...]) -> None:
        """Make this the current call, and tell the observers. `end` must follow in any case."""
        cell = [self]
        self._entered = cell, _current.set(cell)
        self._observers = observers
        self._tell(observers, "on_forward_begin", self)

    def end(self, error: BaseException | None = None) -> None:
        """Tell the observers, the last one first, and make the parent the current call again."""
        self.duration_ns = self.trace.now_ns() - self.start_ns
        self._set_status(error)
        if self._entered is None:
            return
        observers, (cell, token) = self._observers, self._entered
        # Break the reference cycle, so the call is freed at once.
        self._observers, self._entered = (), None
        self.on_lapse = self.on_wait = self.has_dropped = None
        try:
            self._tell(observers[::-1], "on_forward_end", self)
        finally:
            if error is not None:
                cell[0] = self._stripped()
                _last_failed.set(self.id)
            restore(token)

    def as_ended(self, output: object, error: BaseException | None) -> TrackedCall:
        """A copy with this outcome, for an interceptor that must store it before the call ends."""
        call = copy.copy(self)
        call.output = output
        call._set_status(error)
        return call

    def _set_status(self, error: BaseException | None) -> None:
        if error is None:
            self.status = "ok"
        else:
            self.error = unwrapped(error)
            stopped: Status = "waiting" if self.parked else "cancelled"
            self.status = stopped if is_cancellation(error) else "error"

    def _stripped(self) -> TrackedCall:
        """A copy without values, to take the place of a failed call in copies of its context.

        The error's traceback refers to those, so the call itself would be in a reference cycle.
        """
        call = copy.copy(self)
        call.args, call.kwargs, call.error = (), {}, None
        call.parent = call.caller = None
        return call

    def tell(self, method: str, *args: object) -> None:
        """Call a method of each observer, if this call is still running."""
        self._tell(self._observers, method, *args)

    def _tell(self, observers: tuple[ForwardHooks, ...], method: str, *args: object) -> None:
        guarded = network_guard.get() and network_guard.set(None)  # observers may use the network
        try:
            for observer in observers:
                try:
                    getattr(observer, method)(*args)
                except Exception:
                    what = f"{type(observer).__name__}.{method}"
                    log_failure(f"{what} failed on a call of {self.name!r}")
        finally:
            if guarded:
                restore(guarded)


def in_observer() -> bool:
    """Whether an observer's method is running. It reads the stack, so that calls pay nothing."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code is TrackedCall._tell.__code__ for frame, _ in frames)


# The current call sits in a cell, so that it can be swapped in every copy of its context at once.
_Cell = Sequence[TrackedCall | None]
_current: ContextVar[_Cell] = ContextVar("msgflux.call", default=(None,))
# A call's id, and the position of the calls that it makes here. With `None`, each starts a run.
_next_position: ContextVar[tuple[int, Position | None]] = ContextVar(
    "msgflux.position", default=(0, None)
)
_last_failed: ContextVar[int] = ContextVar("msgflux.last_failed", default=0)  # a call's id
# In a replay: told what code here is about to do with the network, and raises if it may not.
network_guard: ContextVar[Callable[[str], None] | None] = ContextVar(
    "msgflux.network_guard", default=None
)


def current_call() -> TrackedCall | None:
    return _current.get()[0]


def continue_trace(trace_id: str) -> None:
    """Put the calls in this context inside a call of another process, which no one here sees."""
    call = TrackedCall(None, "", (), {}, {})
    call.trace = Trace(trace_id)
    _current.set((call,))


def tracked(call: Call) -> TrackedCall:
    """A call that an observer was given, as what it really is."""
    return call  # type: ignore[return-value]


def positioned(position: Position) -> AbstractContextManager[None]:
    """Gives a position to the calls that the current one makes in this block, by whatever route."""
    return _giving(position)


def new_run() -> AbstractContextManager[None]:
    """Calls made in this block have the paths and keys of outermost calls, wherever it is."""
    return _giving(None)


def _giving(position: Position | None) -> AbstractContextManager[None]:
    call = current_call()
    return setting(_next_position, (0 if call is None else call.id, position))
