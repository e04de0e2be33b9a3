"""Turns calls into entries, from any number of tasks and threads."""

from __future__ import annotations

import heapq
import os
import threading
from functools import cached_property
from time import perf_counter_ns
from typing import Any

from msgflux.basics.internal import join_path
from msgflux.nn.internal import members_of, path_of
from msgflux.records._entry import Entry, Role, Values, summarise
from msgflux.runtime import Call
from msgflux.values.internal import (
    DEFAULT_POLICY,
    Policy,
    Snapshots,
    argument_names,
    input_specs,
    output_specs,
)

_OWN = object()  # in place of a root: the tape began outside all modules, so `call.path` is right
MAX_ENTRIES = 100_000
_MAX_EVENTS = 100_000


class CallLog:
    def __init__(
        self,
        *,
        values: bool = False,
        max_entries: int = MAX_ENTRIES,
        policy: Policy = DEFAULT_POLICY,
    ) -> None:
        self.metadata: dict[str, Any] = {}
        self.entries: list[Entry] = []
        self.by_id: dict[int, Entry] = {}
        self.dropped = 0
        self.closed = False
        self.values = values
        self.messages = True
        self.policy = policy
        self.classes: dict[str, type] = {}
        self._max_entries = max_entries
        self._events = 0
        self._open: dict[int, Call] = {}
        self._roots: dict[int, Any] = {}  # only where paths differ from the calls' own
        # Re-entrant, because the collector may end an abandoned call while it is held.
        self._lock = threading.RLock()

    @cached_property
    def id(self) -> str:
        return os.urandom(16).hex()

    def begin(self, call: Call) -> None:
        if self.closed or len(self.entries) >= self._max_entries:
            with self._lock:
                self.dropped += not self.closed
            return
        module, caller = call.module, call.parent
        parent = None if caller is None else self.by_id.get(caller.id)
        root, path = _OWN, call.path
        if caller is not None and (parent is None or parent.id in self._roots):
            root, path = self._place(call, caller, parent)
        names = argument_names(module)
        role: Role = None
        module_id = None
        params: tuple[str, ...] = ()
        if module is not None:
            module_id, params = id(module), members_of(module).parameter_names
            role = "external" if module.external else "wrapper" if module._wraps else None
        inputs = input_specs(names, call.args, call.kwargs)
        parent_id = None if parent is None else parent.id
        entry = Entry(
            call.id, parent_id, module_id, call.name, path, inputs, params, call.start_ns, role
        )
        if self.values:
            arguments = self.snapshots.arguments(names, call.args, call.kwargs)
            entry._values = Values(arguments, self.classes)
        with self._lock:
            if self.closed:
                return
            if len(self.entries) >= self._max_entries:
                self.dropped += 1
                return
            self.entries.append(entry)
            self.by_id[entry.id] = entry
            self._open[entry.id] = call
            if root is not _OWN:
                self._roots[entry.id] = root

    def _place(self, call: Call, caller: Call, parent: Entry | None) -> tuple[Any, str]:
        """The root and the path of a call, on a tape that began inside other calls."""
        root, above = (None, "") if parent is None else (self._roots.get(parent.id), parent.path)
        if call.module is None:
            return root, join_path(above, call.name)
        if root is None:
            return call.module, ""
        return root, path_of(call.module, root, caller.module, above)

    def end(self, call: Call) -> Entry | None:
        if call.id not in self._open:
            return None
        error = call.error
        outputs = output_specs(call.output) if error is None else ()
        summary = None
        if error is not None and call.status == "error":
            summary = summarise(error, self.policy if self.messages else None)
        attributes = self.snapshots.plain(call.attributes) if call.attributes else None
        outcome = None
        if self.values and call.status != "cancelled":
            name, value = ("output", call.output) if error is None else ("error", error)
            outcome = {name: self.snapshots.of(value)}
        with self._lock:
            if self._open.pop(call.id, None) is None:
                return None
            entry = self.by_id[call.id]
            entry.outputs, entry.error, entry.duration_ns = outputs, summary, call.duration_ns
            if attributes:
                entry.attributes = attributes
            if outcome and entry._values:
                entry._values.data.update(outcome)
            entry.status = call.status
        return entry

    def event(self, call: Call, type: str, data: Any) -> None:
        if not self.values or call.id not in self._open:
            return
        snapshot = self.snapshots.of(data)
        with self._lock:
            values = self.by_id[call.id]._values
            if values is not None and call.id in self._open:
                self._events += 1
                events = values.data.setdefault("events", [])
                if self._events <= _MAX_EVENTS:
                    events.append([self._events, type, snapshot])
                elif not events or events[-1][0] <= _MAX_EVENTS:
                    events.append([self._events, type, self.snapshots.too_many(data)])

    def adopt(self, call: Call, entries: list[Entry], dropped: int) -> None:
        """Take finished entries, in start order, that were made elsewhere inside an open call."""
        with self._lock:
            if call.id not in self._open:
                return
            kept = entries[: max(0, self._max_entries - len(self.entries))]
            self.dropped += dropped + len(entries) - len(kept)
            events = []
            for entry in kept:
                self.by_id[entry.id] = entry
                if entry._values is not None:
                    self.classes.update(entry._values.classes)
                    entry._values.classes = self.classes
                    events += entry._values.data.get("events", ())
            for event in sorted(events, key=lambda event: event[0]):
                self._events += 1
                event[0] = self._events
            at = len(self.entries)
            while kept and at and self.entries[at - 1].start_ns > kept[0].start_ns:
                at -= 1
            self.entries[at:] = heapq.merge(self.entries[at:], kept, key=lambda one: one.start_ns)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            while self._open:
                key, call = self._open.popitem()
                entry = self.by_id[key]
                entry.status = "cancelled"
                entry.attributes = self.snapshots.plain(call.attributes) if call.attributes else {}
                entry.duration_ns = call._epoch + perf_counter_ns() - entry.start_ns
            self._roots.clear()

    @cached_property
    def snapshots(self) -> Snapshots:
        return Snapshots(self.policy, self.classes)
