"""A log that stays within a size, however long its outermost call runs."""

import dataclasses

from msgflux.records._entry import Entry, Values
from msgflux.records._kinds import failure_kind
from msgflux.records._log import MAX_EVENTS, CallLog
from msgflux.records._selection import Selection
from msgflux.records._write import MAX_FILE_ENTRIES
from msgflux.runtime.internal import Status, TrackedCall
from msgflux.values.internal import Policy, Snapshots

_SLACK = 2**20


class BoundedLog(CallLog):
    """It is whole up to `most_bytes`. No replay can use all of it after that, so it stays small."""

    def __init__(self, values: bool, messages: bool, policy: Policy, most_bytes: int) -> None:
        super().__init__(
            values=values, messages=messages, max_entries=MAX_FILE_ENTRIES, policy=policy
        )
        self._most_bytes = most_bytes

    def end(self, call: TrackedCall) -> Entry | None:
        # First, so that no selection in another thread finds a failure without its kind.
        if call.id in self._open:
            self._note_kind(self.by_id[call.id], call.status, call.error)
        return super().end(call)

    def adopt(self, call: TrackedCall, entries: list[Entry], dropped: int) -> None:
        with self._lock:
            super().adopt(call, entries, dropped)
            for entry in entries:
                self._note_kind(entry, entry.status, None)

    def _note_kind(self, entry: Entry, status: Status, error: BaseException | None) -> None:
        if status in ("error", "cancelled"):
            entry._kind = failure_kind(entry, self.by_id, error if status == "error" else None)
            self.other_bytes += len(entry._kind)

    def _takes_event(self, earlier: int) -> bool:
        """Its size bounds them all. A count of them all would mute a long call for good."""
        return earlier < MAX_EVENTS

    def keep_within_bounds(self) -> None:
        if self.size <= self._most_bytes:
            return
        with self._lock:
            if self.size > self._most_bytes and not self.closed:
                self.snapshots, self.other_bytes = Snapshots(self.policy, self.classes), 0
                self._select_into(self, 0)
                self._roots = {key: root for key, root in self._roots.items() if key in self.by_id}
                self._work.forget_all_but(self.by_id)
                self._most_bytes = 2 * self.size + _SLACK

    def part(self, since_ns: int) -> CallLog:
        """A log of the failures since that time, while this one goes on."""
        part = CallLog(values=self.values, messages=self.messages, policy=self.policy)
        with self._lock:
            self._select_into(part, since_ns)
            for key, call in self._open.items():
                entry = part.by_id[key]
                entry.duration_ns, entry._partial = call.trace.now_ns() - entry.start_ns, True
        return part

    def _select_into(self, log: CallLog, since_ns: int) -> None:
        selection = Selection(self.entries, log.snapshots, since_ns)
        kept = [entry for entry in self.entries if entry.id in selection.kept]
        if log is not self:
            kept = [*map(_copy, kept)]
        for entry in kept:
            entry._partial |= entry.id in selection.cut
            data = {} if entry._values is None else entry._values.data
            if entry.status == "running" and data.get("events"):  # a stream may have no end
                order, kind, _ = data["events"][0]
                data["events"] = [[order, kind, self.snapshots.too_many(kind)]]
        lost = len(self.entries) - len(kept)
        log.dropped, log.trimmed = self.dropped + lost, self.trimmed + lost
        log.entries, log.by_id = kept, {entry.id: entry for entry in kept}


def _copy(entry: Entry) -> Entry:
    values = entry._values and Values(entry._values.data.copy(), entry._values.classes)
    return dataclasses.replace(entry, _values=values)
