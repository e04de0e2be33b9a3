"""Puts what a replica recorded on the caller's tapes, as if it had run here."""

from collections import defaultdict

from msgflux.autodiff.internal import map_leaves
from msgflux.basics.internal import join_path
from msgflux.nn import Module
from msgflux.nn.internal import path_of
from msgflux.ray._wire import Recorded, TapeSettings
from msgflux.records import Entry
from msgflux.records.internal import CallLog
from msgflux.runtime import Event
from msgflux.runtime.internal import TrackedCall, current_scope, next_call_id
from msgflux.values.internal import without_secrets


class CallersTapes:
    """The tapes that are recording one remote call, and the ids that its inner calls get here."""

    def __init__(self, call: TrackedCall) -> None:
        self._call = call
        self._ids: dict[int, int] = defaultdict(next_call_id)
        observers = current_scope.get().all_observers()
        logs = (observer._log_of(call) for observer in observers)
        self._logs = [log for log in logs if isinstance(log, CallLog) and call.id in log.by_id]

    def settings(self) -> list[TapeSettings]:
        return [
            TapeSettings(
                values=log.values,
                messages=log.messages,
                max_entries=max(0, log.max_entries - len(log.entries)),
                policy=log.policy,
            )
            for log in self._logs
        ]

    def event(self, event: Event) -> Event:
        call_id = self._call.id if event.call_id is None else self._ids[event.call_id]
        return event._replace(path=join_path(self._call.path, event.path), call_id=call_id)

    def adopt(self, traces: tuple[Recorded, ...], modules: list[Module]) -> None:
        now = self._call.trace.now_ns()
        for log, trace in zip(self._logs, traces, strict=False):  # a failure may have no traces
            if trace.entries:
                _fit_times(trace.entries, self._call.start_ns, now)
                self._rename(log, trace, modules)
            log.adopt(self._call, trace.entries, trace.dropped)

    def _rename(self, log: CallLog, trace: Recorded, modules: list[Module]) -> None:
        call = self._call
        root = log.root_of(call) or call.module
        # By the replica's id of a call: its id, module and path here, and its path there.
        top = call.id, call.module, log.by_id[call.id].path, ""
        callers = dict[int | None, tuple[int, Module | None, str, str]]()
        for entry in trace.entries:
            entry.parent_id, caller, above, above_there = callers.get(entry.parent_id, top)
            place = None if entry.module_id is None else trace.modules.get(entry.module_id)
            module, there = None if place is None else modules[place], entry.path
            if module is None:  # a traced block, or a module that was made in the call
                entry.path = join_path(above, there.removeprefix(above_there).lstrip("."))
            else:
                entry.module_id, entry.path = id(module), path_of(module, root, caller, above)
            callers[entry.id] = self._ids[entry.id], module, entry.path, there
            entry.id = self._ids[entry.id]
            _hide_keys(entry)


def _fit_times(entries: list[Entry], start: int, end: int) -> None:
    """Clocks differ between machines, so move the entries, if need be, inside their caller."""
    first = min(entry.start_ns for entry in entries)
    last = max(entry.start_ns + entry.duration_ns for entry in entries)
    if first < start or last > end:
        shift = start + max(0, (end - start) - (last - first)) // 2 - first
        for entry in entries:
            entry.start_ns += shift


def _hide_keys(entry: Entry) -> None:
    """A replica knows only the keys of the modules that it was sent."""

    def hide(value: object) -> object:
        return without_secrets(value) if type(value) is str else value

    entry.attributes = map_leaves(hide, entry.attributes)
    if entry.error is not None:
        entry.error = map_leaves(hide, entry.error)
    if entry._values is not None:
        entry._values.data = map_leaves(hide, entry._values.data)
