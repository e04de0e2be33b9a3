"""The record of one call, which exists only while someone is watching."""

from __future__ import annotations

import copy
import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from contextvars import ContextVar, Token
from time import perf_counter_ns, time_ns
from types import FrameType
from typing import Any, Literal, NoReturn

from msgflux.basics.internal import join_path
from msgflux.bridge.internal import is_cancellation
from msgflux.errors import UsageError
from msgflux.runtime._context import ForwardHooks, Scope, current_scope, merge, process

Status = Literal["running", "ok", "error", "cancelled"]

_NOTHING: Mapping[Any, Any] = {}

next_call_id = itertools.count(1).__next__


class StandIn:
    """Takes the place of a call's cell, and makes the `Call` only if the cell is read."""

    __slots__ = ("attributes", "status")

    attributes: dict[str, Any]
    status: Status

    def __getitem__(self, index: int) -> Call:
        raise NotImplementedError

    def begin(
        self,
        module: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        stamp: dict[str, Any] | None,
    ) -> StandIn | None:
        """Begin an async call of a module without hooks inside this one, unless it needs a `Call`.

        It keeps `stamp`, as its attributes. Whoever runs the body must then `end` or `fail` it.
        """
        raise NotImplementedError

    def end(self, output: Any) -> None:
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        raise NotImplementedError


# The current call sits in a cell, so that it can be swapped in every copy of its context at once.
call_cell: ContextVar[Sequence[Call | None] | StandIn] = ContextVar("msgflux.call", default=(None,))


def current_call() -> Call | None:
    return call_cell.get()[0]


def begin_outermost(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StandIn | None:
    """`StandIn.begin`, outside any call. It takes a lone observer that can do without a `Call`."""
    scope = current_scope.get()
    observers = scope.observers + process.observers
    if len(observers) == 1 and observers[0]._takes_notes is True:  # a mock's is no bool
        return observers[0]._note(module, args, kwargs, scope)
    return None


def is_internal(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("msgflux.")


def log_failure(what: str) -> None:
    """Log the exception being handled, by type and lines. Its text may hold a request's data."""
    import logging  # these two would be a tenth of the cost of importing msgflux
    import traceback

    kind, _, trace = sys.exc_info()
    frames = list(traceback.walk_tb(trace))
    shown = [pair for pair in frames if not is_internal(pair[0])] or frames
    lines = "".join(traceback.StackSummary.extract(iter(shown[-10:])).format()).rstrip()
    logging.getLogger("msgflux").error(
        "%s: %s, raised at\n%s", what, getattr(kind, "__name__", kind), lines
    )


class Call:
    """One invocation of a module, or one `traced` block, as observers see it. msgflux makes these.

    Attributes:
        id: Unique in the process.
        parent: The call that made this one, or `None`.
        module: The module, or `None` for a `traced` block.
        name: The module's name, or the block's.
        path: The module's name in the tree of the outermost module being observed.
        args: The positional arguments, as the caller passed them.
        kwargs: The keyword arguments, as the caller passed them.
        metadata: That of the enclosing contexts.
        attributes: What `annotate` has added.
        output: What the caller gets.
        error: What the caller gets instead, or `None`.
        status: `"running"`, and at the end `"ok"`, `"error"` or `"cancelled"`.
        start_ns: Nanoseconds since the epoch.
        duration_ns: Set at the end.
    """

    __slots__ = (
        "__weakref__",
        "_cell",
        "_epoch",
        "_inherited",
        "_observers",
        "_root",
        "_token",
        "_trace_id",
        "args",
        "attributes",
        "duration_ns",
        "error",
        "id",
        "kwargs",
        "metadata",
        "module",
        "name",
        "output",
        "parent",
        "path",
        "start_ns",
        "status",
    )

    def __init__(
        self,
        scope: Scope,
        parent: Call | None,
        module: Any,
        root: Any,
        name: str,
        path: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.id: int = next_call_id()
        self.parent: Call | None = parent
        self.module: Any = module
        self.name: str = name
        self.path: str = path
        self.args: tuple[Any, ...] = args
        self.kwargs: dict[str, Any] = kwargs
        self.metadata: Mapping[str, Any] = scope.metadata
        self.attributes: dict[str, Any] = {}
        self.output: Any = None
        self.error: BaseException | None = None
        self.status: Status = "running"
        self.duration_ns: int = 0
        self._root = root  # the outermost module so far, whose tree names the paths
        self._observers: tuple[ForwardHooks, ...] = ()  # only while it runs
        if parent is None:
            # One reading of the wall clock serves a whole tree of calls, so children always nest.
            self._epoch: int = time_ns() - perf_counter_ns()
            self._trace_id: list[str] = []  # a cell that the tree shares, filled when first read
            # What observers hand down to the calls below. It is replaced, never changed.
            self._inherited: Mapping[ForwardHooks, Any] = _NOTHING
        else:
            self._epoch = parent._epoch
            self._trace_id = parent._trace_id
            self._inherited = parent._inherited
        self.start_ns: int = self._epoch + perf_counter_ns()

    @property
    def trace_id(self) -> str:
        """32 hex digits, shared by the outermost call and all the calls inside it."""
        if not self._trace_id:
            self._trace_id.append(os.urandom(16).hex())
        return self._trace_id[0]

    def __repr__(self) -> str:
        return f"<Call {self.id} {self.name} path={self.path!r} {self.status}>"

    def _begin(self, scope: Scope) -> None:
        observers = scope.observers
        if process.observers:
            observers = merge(process.observers, observers) if observers else process.observers
        self._cell = cell = [self]
        self._token: Token[Any] = call_cell.set(cell)
        self._observers = observers
        for observer in observers:
            try:
                observer.on_forward_begin(self)
            except Exception:
                self._report(observer, "on_forward_begin")

    def _end(self, error: BaseException | None) -> None:
        self.duration_ns = self._epoch + perf_counter_ns() - self.start_ns
        if error is None:
            self.status = "ok"
        else:
            self.error = error
            self.status = "cancelled" if is_cancellation(error) else "error"
        observers, self._observers = self._observers, ()
        if not observers:
            return
        cell, token = self._cell, self._token
        del self._cell, self._token  # they lead back here
        try:
            for observer in observers[::-1]:
                try:
                    observer.on_forward_end(self)
                except Exception:
                    self._report(observer, "on_forward_end")
        finally:
            if error is not None:
                # The error's traceback leads to copies of this context. Were they to lead back
                # here, the cycle would keep the failed call's values until the collector ran.
                cell[0] = husk = copy.copy(self)
                husk.args, husk.kwargs, husk.error, husk.parent = (), {}, None, None
            try:  # noqa: SIM105 - suppress() would cost every call
                call_cell.reset(token)
            except ValueError:
                pass  # an abandoned coroutine is being closed from another context

    def _tell(self, method: str, *args: Any) -> None:
        """Call a method of each observer, if this call is still running."""
        for observer in self._observers:
            try:
                getattr(observer, method)(*args)
            except Exception:
                self._report(observer, method)

    def _report(self, observer: ForwardHooks, method: str) -> None:
        log_failure(f"{type(observer).__name__}.{method} failed on a call of {self.name!r}")


class traced:
    """Shows a block of plain code to observers and tapes as if it were a module's call.

    ```python
    with mf.traced("parse", text) as call:
        call.output = parse(text)
    ```

    Args:
        name: The call's name, and the last part of its path.
        *args: Recorded as the call's arguments.
        **kwargs: Likewise.
    """

    def __init__(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        if not isinstance(name, str):
            raise UsageError(
                f'traced takes a name first, not {type(name).__name__}: with traced("step"): ...'
            )
        self._name, self._arguments = name, (args, kwargs)

    def __enter__(self) -> Call:
        parent = current_call()
        root, path = (None, "") if parent is None else (parent._root, parent.path)
        path = join_path(path, self._name)
        scope = current_scope.get()
        call = self._call = Call(scope, parent, None, root, self._name, path, *self._arguments)
        if scope.observers or process.observers:
            try:
                call._begin(scope)
            except BaseException as error:
                call._end(error)
                raise
        return call

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._call._end(error)

    async def __aenter__(self) -> Call:
        return self.__enter__()

    async def __aexit__(self, *exc_info: Any) -> None:
        self.__exit__(*exc_info)

    def __call__(self, function: object) -> NoReturn:
        raise UsageError(
            "traced is no decorator. Use it in `with`, or wrap the function in nn.Lambda."
        )


def annotate(**attributes: Any) -> None:
    """Add attributes to the current call. With no one watching, this does nothing."""
    cell = call_cell.get()
    call = cell if isinstance(cell, StandIn) else cell[0]
    if call is not None and call.status == "running":
        call.attributes.update(attributes)


def trace_headers() -> dict[str, str]:
    """What the current call's observers want sent along with a request to another process."""
    headers: dict[str, str] = {}
    cell = call_cell.get()
    if not isinstance(cell, StandIn) and (call := cell[0]) is not None:
        call._tell("_propagate", headers)
    return headers
