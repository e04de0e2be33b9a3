"""Async calls that the flight recorder alone watches, noted at less than the cost of a `Call`.

Nearly all of them are thrown away unread. The `Call` of one is made when something asks for it: a
tape that is to be stored, or code inside it that takes the usual road.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from contextvars import Token
from time import perf_counter_ns
from typing import Any

from msgflux.nn import Module
from msgflux.nn.internal import Route, route_of
from msgflux.observe._draft import MOST, Draft
from msgflux.runtime import Call
from msgflux.runtime.internal import Scope, StandIn, call_cell, current_scope, process
from msgflux.values import Spec
from msgflux.values.internal import plain_spec

SIZED = (list, tuple)  # the outputs whose specs may change after the call


class _OutputSpecs(dict[type, Spec | None]):
    """`plain_spec` for outputs, in one look-up."""

    def __missing__(self, kind: type) -> Spec | None:
        if len(self) >= 1024:  # a program may make classes without end
            self.clear()
        spec = self[kind] = plain_spec("output", kind)
        return spec


_output_specs = _OutputSpecs()


def note_outermost(
    new_draft: Callable[[], Draft],
    module: Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    scope: Scope,
) -> Note | None:
    """`Note.begin`, for a call that is inside no other."""
    for value in (*args, *kwargs.values()) if kwargs else args:
        if type(value) is list:  # whose length must be taken now
            return None
    if not _suits(module, scope):
        return None
    note = _first(new_draft(), module, scope)
    note.above = note.cell = None
    note.args, note.kwargs, note.attributes = args, kwargs, {}
    note.start = perf_counter_ns()
    note.draft.waiting.append(note)
    note.token = call_cell.set(note)
    return note


def note_inside(draft: Draft, call: Call) -> None:
    """Take the calls inside an outermost one as notes, though it has a `Call` itself.

    Its own note is only there to begin theirs. The `Call` is what ends, and restores the context.
    """
    if _suits(call.module, scope := current_scope.get()):
        note = _first(draft, call.module, scope)
        note.cell, note.attributes = call._cell, call.attributes
        call_cell.set(note)


def _suits(module: Module, scope: Scope) -> bool:
    """A replay must see each call, and those that a plain `forward` makes are not async."""
    return module._prefers_aforward and scope.interceptor is None and process.interceptor is None


def _first(draft: Draft, module: Module, scope: Scope) -> Note:
    draft.scope, draft.everywhere = scope, process.observers
    draft.module, draft.metadata = module, scope.metadata
    note = Note()
    note.draft, note.module, note.status = draft, module, "running"
    note.route = route_of(module, module, "")
    return note


class Note(StandIn):
    """One call. It has no `__init__`, since filling it in where it is made costs less."""

    __slots__ = (
        "above",
        "args",
        "cell",
        "draft",
        "kwargs",
        "module",
        "output",
        "route",
        "start",
        "stop",
        "token",
    )

    above: Note | None
    args: tuple[Any, ...]
    cell: list[Call] | None
    draft: Draft
    kwargs: dict[str, Any]
    module: Module
    output: Any  # or its spec
    route: Route
    start: int
    stop: int
    token: Token[Any]

    def begin(
        self,
        module: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        stamp: dict[str, Any] | None,
    ) -> Note | None:
        draft = self.draft
        if (
            draft.scope is not current_scope.get()
            or draft.everywhere is not process.observers
            or len(draft.waiting) >= MOST
        ):
            return None
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) is list:
                return None
        note = Note()
        note.draft, note.above, note.cell = draft, self, None
        note.module, note.args, note.kwargs = module, args, kwargs
        note.route = self.route.to(module, draft.module, self.module)  # the tree may change
        note.status, note.attributes = "running", stamp or {}
        note.start = perf_counter_ns()
        draft.waiting.append(note)
        note.token = call_cell.set(note)
        return note

    def end(self, output: Any) -> None:
        kind: Any = type(output)
        try:  # the spec is all that a tape needs, and the output is freed sooner
            self.output = _output_specs[kind] or output
        except Exception:  # a metaclass may do anything
            self.output = output
        # In this order, so that a `Call` made meanwhile is finished by one of us.
        self.stop, self.status = perf_counter_ns(), "ok"
        if self.cell is not None or kind in SIZED:
            self._finish(output, None)
        elif self.above is None:  # the request is over
            if self.stop - self.start > self.draft.patience:
                self._finish(output, None)
            else:
                self.draft.close()
        try:  # noqa: SIM105 - suppress() would cost every call
            call_cell.reset(self.token)
        except ValueError:
            pass  # an abandoned coroutine is being closed from another context
        del self.token  # it leads back here

    def fail(self, error: BaseException) -> None:
        self._finish(None, error)
        # Copies of the context lead here, and so must find no more than in the cell's husk.
        self.args, self.kwargs, self.above = (), {}, None
        with suppress(ValueError):
            call_cell.reset(self.token)
        del self.token

    def __getitem__(self, index: int) -> Call:
        with self.draft.lock:
            if self.cell is None:
                self.cell = [call := self._call()]
                if self.status == "ok":
                    call.duration_ns, call.status = self.stop - self.start, "ok"
                    if type(self.output) is Spec:
                        self.draft.specs[call.id, "outputs"] = (self.output,)
                    else:
                        call.output = self.output
                with suppress(ValueError):  # the cell will not keep a call that fails
                    self.draft.waiting[self.draft.waiting.index(self)] = call
            return self.cell[index]

    def _call(self) -> Call:
        draft, module = self.draft, self.module
        parent = None if self.above is None else self.above[0]
        scope, path, kwargs = Scope((), draft.metadata), self.route.path, {**self.kwargs}
        call = Call(scope, parent, module, draft.module, module.name, path, self.args, kwargs)
        call.start_ns = call._epoch + self.start
        call.attributes, call._observers = self.attributes, (draft.recorder,)
        if parent is None:
            draft.adopt(call)
        return call

    def _finish(self, output: Any, error: BaseException | None) -> None:
        """End its `Call`, as if that had been the current one all along."""
        call = self[0]
        assert self.cell is not None
        call._cell, call._token = self.cell, call_cell.set(self.cell)
        call.output = output
        call._end(error)
        self.status = call.status
