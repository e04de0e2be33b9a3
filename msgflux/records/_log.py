"""Turns calls into entries, from any number of tasks and threads."""

import copy
import dataclasses
import heapq
import os
import sys
import threading
from functools import cached_property
from typing import Any

from msgflux.basics.internal import join_path
from msgflux.nn import Module
from msgflux.nn.internal import path_of, runs_in_thread
from msgflux.records._capture import at_begin, at_end, new_entry, shown_attributes
from msgflux.records._entry import Entry, Values, summarise
from msgflux.records._work import StartedWork, module_call_id
from msgflux.runtime import Call, ForwardHooks
from msgflux.runtime.internal import TrackedCall, tracked
from msgflux.values.internal import DEFAULT_POLICY, Policy, Snapshots, output_specs

MAX_ENTRIES = 100_000
ENTRY_BYTES = 350  # roughly, in memory, without its values, attributes and error
_EVENT_BYTES = 150
MAX_EVENTS = 100_000


class CallLog:
    """All that one tape holds.

    Args:
        values: Whether to keep snapshots of arguments, outputs and events.
        messages: Whether to keep the messages of exceptions.
        max_entries: Calls beyond this are only counted, in `dropped`.
        policy: What to leave out.

    Attributes:
        classes: The classes that its snapshots name, by which those are read back.
        dropped: How many calls it lacks.
        trimmed: How many of those it dropped from inside entries that are marked as partial.
        other_bytes: The memory that neither the count of entries nor the snapshots' pool shows.
        resumed: Its entries as its resumes have added to them. Empty before the first.
        lacks_patterns: Whether it was redacted with patterns that `policy` does not have.
    """

    def __init__(
        self,
        *,
        values: bool = False,
        messages: bool = True,
        max_entries: int = MAX_ENTRIES,
        policy: Policy = DEFAULT_POLICY,
    ) -> None:
        self.values, self.messages, self.policy = values, messages, policy
        self.max_entries = max_entries
        self.metadata: dict[str, Any] = {}
        self.entries: list[Entry] = []
        self.by_id: dict[int, Entry] = {}
        self.classes: dict[str, type] = {}
        self.dropped = self.trimmed = self.other_bytes = 0
        self.closed = False
        self.resumed: list[Entry] = []
        self.lacks_patterns = False
        self._events = 0
        self._muted: set[int] = set()  # the calls whose further events are marked as missing
        self._open: dict[int, TrackedCall] = {}
        self._roots: dict[int, Module | None] = {}  # only where paths differ from the calls' own
        # Re-entrant, because the collector may end an abandoned call while it is held.
        self._lock = threading.RLock()

    @cached_property
    def id(self) -> str:
        return os.urandom(16).hex()

    @cached_property
    def snapshots(self) -> Snapshots:
        return Snapshots(self.policy, self.classes)

    @property
    def size(self) -> int:
        """Roughly the bytes of memory that it holds."""
        each = 3 * ENTRY_BYTES if self.values else ENTRY_BYTES
        return each * len(self.entries) + self.snapshots.pool.size + self.other_bytes

    @cached_property
    def _work(self) -> StartedWork:
        return StartedWork()

    def begin(self, call: TrackedCall) -> None:
        if self.closed or len(self.entries) >= self.max_entries:
            with self._lock:
                self.dropped += not self.closed
                if self.closed:
                    self._note_outlived(module_call_id(call.parent))
            return
        parent = None if call.parent is None else self.by_id.get(call.parent.id)
        root, path = self._locate(call, parent)
        entry = new_entry(call, call.id, None if parent is None else parent.id, path)
        if self.values:
            self._work.note(call)
            entry._values = Values(at_begin(call, self.snapshots, path), self.classes)
            if parent is None or call.parent is None or call.metadata is not call.parent.metadata:
                entry._values.data["metadata"] = self.snapshots.of(dict(call.metadata))
        with self._lock:
            if self.closed or len(self.entries) >= self.max_entries:
                self.dropped += not self.closed
                return
            self.entries.append(entry)
            self.by_id[entry.id] = entry
            self._open[entry.id] = call
            if root is not call.root or path != call.path:
                self._roots[entry.id] = root

    def root_of(self, call: TrackedCall) -> Module | None:
        """The module whose tree names the paths of this call, and of those in it, on this tape."""
        return self._roots.get(call.id, call.root)

    def _locate(self, call: TrackedCall, parent: Entry | None) -> tuple[Module | None, str]:
        """A call's root and path. They are not its own if the tape began inside another call."""
        caller = call.parent
        if caller is None or parent is None:
            return call.module, call.name if call.module is None else ""
        if caller is call.caller and parent.id not in self._roots:
            return call.root, call.path
        root = self.root_of(caller)
        if call.module is None:
            return root, join_path(parent.path, call.name)
        if root is None:
            return call.module, ""
        return root, path_of(call.module, root, caller.module, parent.path)

    def end(self, call: TrackedCall) -> Entry | None:
        if call.id not in self._open:
            return None
        error = call.error
        outputs = output_specs(call.output) if error is None else ()
        summary = None
        if error is not None and call.status == "error":
            summary = summarise(error, self.policy if self.messages else None)
            self.other_bytes += sum(map(sys.getsizeof, (summary.message, *summary.frames)))
        attributes = self._attributes(call) if call.attributes else None
        entry = self.by_id[call.id]
        values = entry._values
        outcome = values and at_end(call, self.snapshots, entry.path, values.data)
        with self._lock:
            if self._open.pop(call.id, None) is None:
                return None
            entry.outputs, entry.error, entry.duration_ns = outputs, summary, call.duration_ns
            if attributes:
                entry.attributes = attributes
            entry._decisions, entry.replayed = call.decisions or None, call.replayed
            entry._external, entry._key_seed = call.external, call.key_seed
            if values and outcome:
                values.data.update(outcome)
            entry.status = call.status
            entry._outlived |= call.status == "cancelled" and runs_in_thread(call.module)
        return entry

    def _attributes(self, call: TrackedCall) -> dict[str, Any]:
        return self.snapshots.plain(shown_attributes(call.attributes, self.values))

    def event(self, call: TrackedCall, type: str, data: object) -> None:
        if not self.values or call.id not in self._open:
            return
        snapshot = self.snapshots.of(data)
        with self._lock:
            values = self.by_id[call.id]._values
            if values is not None and call.id in self._open:
                self._events += 1
                self.other_bytes += _EVENT_BYTES
                events = values.data.setdefault("events", [])
                if self._takes_event(len(events)):
                    events.append([self._events, type, snapshot])
                elif call.id not in self._muted:
                    self._muted.add(call.id)
                    events.append([self._events, type, self.snapshots.too_many(data)])

    def _takes_event(self, earlier: int) -> bool:
        """Whether there is room for the latest event, whose call has had `earlier` others."""
        return self._events <= MAX_EVENTS

    def adopt(self, call: TrackedCall, entries: list[Entry], dropped: int) -> None:
        """Take finished entries, in start order, that were made elsewhere inside an open call."""
        with self._lock:
            if call.id not in self._open:
                return
            kept = entries[: max(0, self.max_entries - len(self.entries))]
            self.dropped += dropped + len(entries) - len(kept)
            events = []
            for entry in kept:
                self.by_id[entry.id] = entry
                if entry._values is not None:
                    self.classes.update(entry._values.classes)
                    entry._values.classes = self.classes
                    self.snapshots.pool.count(entry._values.data)
                    events += entry._values.data.get("events", ())
            for event in sorted(events, key=lambda event: event[0]):
                self._events += 1
                event[0] = self._events
            at = len(self.entries)
            while kept and at and self.entries[at - 1].start_ns > kept[0].start_ns:
                at -= 1
            self.entries[at:] = heapq.merge(self.entries[at:], kept, key=lambda one: one.start_ns)

    def close(self) -> None:
        """Record no more. The calls that are still running count as cancelled."""
        with self._lock:
            self.closed = True
            if self.values:
                for outlived in self._work.outlived([*self._open.values()]):
                    self._note_outlived(outlived)
            while self._open:
                key, call = self._open.popitem()
                entry = self.by_id[key]
                entry.status = "cancelled"
                entry.attributes = self._attributes(call) if call.attributes else {}
                entry._decisions, entry._key_seed = call.decisions.copy(), call.key_seed
                if call.external is not None:  # even one that has not begun may yet do so
                    entry._external = dataclasses.replace(call.external, ending="in_doubt")
                entry.duration_ns = call.trace.now_ns() - entry.start_ns
            self._roots.clear()
            self.snapshots.pool.forget()

    def without_messages(self) -> "CallLog":
        """A copy to save or to show."""
        log = copy.copy(self)
        log.id = self.id  # which may not have been drawn yet
        log.entries = [
            dataclasses.replace(entry, error=entry.error and entry.error._replace(message=None))
            for entry in list(self.entries)
        ]
        return log

    def _note_outlived(self, call_id: int | None) -> None:
        if call_id is not None and call_id in self.by_id:
            self.by_id[call_id]._outlived = True


class Recorder(ForwardHooks):
    """The observer that fills one log."""

    def __init__(self, log: CallLog) -> None:
        self._log = log

    def on_forward_begin(self, call: Call) -> None:
        self._log.begin(tracked(call))

    def on_forward_end(self, call: Call) -> None:
        self._log.end(tracked(call))

    def _on_event(self, call: Call, type: str, data: object) -> None:
        self._log.event(tracked(call), type, data)

    def _log_of(self, call: Call) -> CallLog:
        return self._log
