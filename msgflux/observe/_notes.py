"""Async calls that the flight recorder alone watches, noted at less than the cost of a `Call`.

Nearly all of them are thrown away unread. The `Call` of one is made when something asks for it: a
tape that is to be stored, or code inside it that takes the usual road.
"""

from __future__ import annotations

from contextlib import suppress
from time import perf_counter_ns
from typing import Any

from msgflux.nn._invoke import invoke
from msgflux.nn._module import Module
from msgflux.nn._paths import Route, route_of
from msgflux.observe._draft import MOST, Draft
from msgflux.runtime._call import Call, StandIn, call_cell
from msgflux.runtime._context import Scope, current_scope, process
from msgflux.runtime._modes import ASYNC
from msgflux.tape._spec import Spec, plain_spec

SIZED = (list, tuple)  # the outputs whose specs may change after the call


class _OutputSpecs(dict[type, Spec | None]):
    """`plain_spec` for outputs, in one look-up."""

    def __missing__(self, kind: type) -> Spec | None:
        if len(self) >= 1024:  # a program may make classes without end
            self.clear()
        spec = self[kind] = plain_spec("output", kind)
        return spec


_output_specs = _OutputSpecs()


def take_notes(draft: Draft, call: Call) -> None:
    """From here to the end of this outermost call, unless a replay must see the calls inside."""
    scope = current_scope.get()
    if scope.interceptor is None and process.interceptor is None:
        draft.scope, draft.everywhere = scope, process.observers
        draft.observers, draft.module = call._observers, call.module
        note = Note()
        note.draft, note.cell, note.module = draft, call._cell, call.module
        note.route = route_of(call.module, call.module, call.path)
        note.status, note.attributes = "running", call.attributes
        call_cell.set(note)


class Note(StandIn):
    """One call. It has no `__init__`, since filling it in where it is made costs less."""

    __slots__ = (
        "above",
        "args",
        "cell",
        "draft",
        "end",
        "kwargs",
        "module",
        "output",
        "route",
        "start",
    )

    above: Note
    args: tuple[Any, ...]
    cell: list[Call] | None
    draft: Draft
    end: int
    kwargs: dict[str, Any]
    module: Module
    output: Any  # or its spec
    route: Route
    start: int

    async def acall(
        self,
        module: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        stamp: dict[str, Any] | None,
    ) -> Any:
        draft = self.draft
        usual = (
            module._forward_hooks
            or draft.scope is not current_scope.get()
            or draft.everywhere is not process.observers
            or len(draft.waiting) >= MOST
        )
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) is list:  # whose length must be taken now
                usual = True
        if usual:
            return await invoke(module, args, kwargs, ASYNC, stamp)
        note = Note()
        note.draft, note.above, note.cell = draft, self, None
        note.module, note.args, note.kwargs = module, args, kwargs
        note.route = self.route.to(module, draft.module, self.module)  # the tree may change
        note.status, note.attributes = "running", stamp or {}
        note.start = perf_counter_ns()
        draft.waiting.append(note)
        try:
            call_cell.set(note)
            if module._prefers_aforward:
                output = await module.aforward(*args, **kwargs)
            else:
                output = await module._forward_async(args, kwargs)
        except BaseException as error:
            note._finish(None, error)
            raise
        else:
            kind: Any = type(output)
            try:  # the spec is all that a tape needs, and the output is freed sooner
                note.output = _output_specs[kind] or output
            except Exception:  # a metaclass may do anything
                note.output = output
            # In this order, so that a `Call` made meanwhile is finished by one of us.
            note.end, note.status = perf_counter_ns(), "ok"
            if note.cell is not None or kind in SIZED:
                note._finish(output, None)
            return output
        finally:
            if call_cell.get() is note:  # or it is being closed from another context
                call_cell.set(self)
            del self, note  # they lead to any error of theirs, whose traceback holds this frame

    def __getitem__(self, index: int) -> Call:
        with self.draft.lock:
            if self.cell is None:
                self.cell = [call := self._call()]
                if self.status == "ok":
                    call.duration_ns, call.status = self.end - self.start, "ok"
                    if type(self.output) is Spec:
                        self.draft.specs[call.id, "outputs"] = (self.output,)
                    else:
                        call.output = self.output
                with suppress(ValueError):  # the cell will not keep a call that fails
                    self.draft.waiting[self.draft.waiting.index(self)] = call
            return self.cell[index]

    def _call(self) -> Call:
        draft, module, parent = self.draft, self.module, self.above[0]
        scope, path, kwargs = Scope((), parent.metadata), self.route.path, {**self.kwargs}
        call = Call(scope, parent, module, draft.module, module.name, path, self.args, kwargs)
        call.start_ns = call._epoch + self.start
        call.attributes, call._observers = self.attributes, draft.observers
        return call

    def _finish(self, output: Any, error: BaseException | None) -> None:
        """End its `Call`, as if that had been the current one all along."""
        call = self[0]
        assert self.cell is not None
        call._cell, call._token = self.cell, call_cell.set(self.cell)
        call.output = output
        call._end(error)
        self.status = call.status
