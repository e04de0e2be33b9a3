"""A run's calls as one tree of entries, with those that have changed since the last commit.

A call that runs again takes the place of its entry, a new one is added, and whatever is not
reached stays. So the tree is no story of one execution, and each session first states the fate of
the failures that it finds.
"""

import dataclasses
import itertools
import json
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from time import time_ns
from typing import Any

from msgflux.durable._store import Changes, Claim
from msgflux.errors import JournalError, TapeError
from msgflux.nn import Module
from msgflux.nn.internal import argument_names, is_wrapper, settings_of
from msgflux.records import Entry
from msgflux.records.internal import (
    CallLog,
    Fate,
    Values,
    at_end,
    entries_in,
    entry_line,
    is_open,
    new_entry,
    summarise,
    values_of,
)
from msgflux.replay.internal import Match, Player, comparable, fingerprint
from msgflux.runtime.internal import External, Place, TrackedCall
from msgflux.values.internal import WHOLE, input_specs, output_specs

ROOT = 1  # the id of the outermost call


def first_line(
    module: Module, args: tuple[Any, ...], kwargs: Mapping[str, Any], values: dict[str, Any]
) -> str:
    """The entry of a run that has yet to begin. `values` are its arguments and metadata."""
    inputs = input_specs(argument_names(module), args, kwargs)
    root = Entry(ROOT, None, module.name, "", inputs, time_ns(), id(module), status="waiting")
    root._key = Place().key_of(module.name, "", is_wrapper(module))
    root._role = "external" if module.external else "wrapper" if is_wrapper(module) else None
    root._external = External("effect", "failed") if module.external else None
    root._values = Values(values, {})
    return entry_line(root, WHOLE)


def log_of(seed: str, lines: Sequence[str]) -> CallLog:
    log = CallLog(values=True, policy=WHOLE)
    try:
        log.by_id = entries_in(lines)
        if ROOT not in log.by_id:
            raise TapeError("its first call is missing")
    except TapeError as error:
        cause = str(error).partition(". ")[0]
        raise JournalError(f"A run's journal is damaged: {cause}. Restore the database.") from None
    log.id, log.entries = seed, [*log.by_id.values()]
    return log


class Journal:
    """Any thread may use it. The player's entries are never changed, but replaced by copies.

    Attributes:
        log: The calls as the session found them.
    """

    def __init__(self, claim: Claim) -> None:
        self.log = log_of(claim.seed, claim.lines)
        self._entries = dict(self.log.by_id)
        self._ids: dict[Match | None, int] = {}
        self._taken: set[int] = set()
        self._next_id = itertools.count(max(self._entries) + 1).__next__
        self._changed: set[int] = set()
        self._sent: dict[int, Counter[str]] = {}  # by id, the events that earlier sessions sent
        numbers = (e[0] for one in self.log.entries for e in values_of(one).get("events", ()))
        self._next_event = itertools.count(max(numbers, default=0) + 1).__next__
        self._lock = threading.RLock()

    def follow(self, player: Player) -> None:
        self._player = player
        for entry in self.log.entries:
            if entry.status != "ok" and not is_open(entry):
                self.set_fate(entry.id, player.history.fates[entry.id])

    def set_fate(self, number: int, fate: Fate) -> None:
        with self._lock:
            if self._entries[number]._fate != fate:
                self._put(dataclasses.replace(self._entries[number], _fate=fate))

    def begin(self, call: TrackedCall, match: Match) -> int | None:
        """The id of a call that really runs, or `None` if the journal keeps what it has of it."""
        old = match.entry
        with self._lock:
            if old is not None and old.id in self._taken:  # it was only lent to another call
                old = None
            if old is None and call.wrapper and match.above not in self._ids:
                return None  # it was put around the whole pipeline since the run began
            number = self._ids[match] = self._next_id() if old is None else old.id
            self._taken.add(number)
            if old is not None and match.safety is None and self._player.history.is_settled(old):
                return None
            parent = self._ids.get(match.above, ROOT) if old is None else old.parent_id
            entry = new_entry(call, number, parent, call.path)
            entry._key, entry._key_seed = call.key, call.key_seed
            entry.attributes = self.log.snapshots.plain(call.attributes) if call.attributes else {}
            entry._values = Values(self._values(call, match, old), {})
            if old is not None and is_open(old):
                entry.start_ns = old.start_ns
            if match.safety is not None:
                safety = match.safety if call.external is None else call.external.safety
                entry._external = External(safety, "in_doubt")
            self._put(entry)
        return number

    def id_of(self, match: Match) -> int:
        return self._ids[match]

    def values_of(self, number: int) -> dict[str, Any]:
        return values_of(self._entries[number])

    def end(
        self, number: int, call: TrackedCall, output: object, error: BaseException | None
    ) -> Entry:
        call = call.as_ended(output, error)
        entry = dataclasses.replace(self._entries[number], status=call.status)
        snapshots = self.log.snapshots
        outcome = at_end(call, snapshots, entry.path, values_of(entry))
        entry.attributes = snapshots.plain(call.attributes) if call.attributes else {}
        entry.duration_ns = max(call.trace.now_ns() - entry.start_ns, 0)
        entry._decisions, entry._key_seed = call.decisions or None, call.key_seed
        if call.status == "ok":
            entry.outputs = output_specs(output)
        elif call.status == "error" and call.error is not None:
            entry.error = summarise(call.error, WHOLE)
        if (begun := entry._external) is not None:
            unmarked = dataclasses.replace(begun, ending="in_doubt" if error else "succeeded")
            entry._external = self._after(number, call.external or unmarked)
        with self._lock:
            entry._values = Values({**values_of(self._entries[number]), **outcome}, {})
            self._put(entry)
        return entry

    def withdraw(self, number: int) -> None:
        """An external call that was about to begin will not."""
        with self._lock:
            entry = self._entries[number]
            assert entry._external is not None
            external = self._after(number, dataclasses.replace(entry._external, ending="failed"))
            self._put(dataclasses.replace(entry, status="cancelled", _external=external))

    def unseen(self, number: int) -> None:
        """A call has ended, but its caller got a cancellation in place of the outcome."""
        with self._lock:
            entry = self._entries[number]
            data = {name: value for name, value in values_of(entry).items() if name != "error"}
            self._put(dataclasses.replace(entry, status="cancelled", _values=Values(data, {})))

    def mark_waiting(self, now_ns: int) -> None:
        """Every call of this session that is still running now waits.

        The run has come to that past all its failures, also those beside a call that waits.
        """
        with self._lock:
            for entry in (self._entries[number] for number in self._taken):
                if entry.status == "running":
                    duration = max(now_ns - entry.start_ns, 0)
                    self._put(dataclasses.replace(entry, status="waiting", duration_ns=duration))
                elif entry.status != "ok":
                    self.set_fate(entry.id, "handled")

    def is_new_event(self, match: Match, type: str, data: object) -> bool:
        """False for one that this call sent in an earlier session. Any other is noted."""
        snapshot = self.log.snapshots.of(data)
        with self._lock:
            if (number := self._ids.get(match)) is None:
                return True
            if number not in self._sent:
                events = values_of(self._entries[number]).get("events", ())
                self._sent[number] = Counter(_mark(*event[1:]) for event in events)
            if self._sent[number][mark := _mark(type, snapshot)]:
                self._sent[number][mark] -= 1
                return False
            entry = self._entries[number]
            events = [*values_of(entry).get("events", ()), [self._next_event(), type, snapshot]]
            values = Values({**values_of(entry), "events": events}, {})
            self._put(dataclasses.replace(entry, _values=values))
        return True

    def changes(self) -> Changes:
        """What has changed since the last time. If it is not stored, `put_back` must follow."""
        with self._lock:
            for number, fate in list(self._player.unused.excused.items()):
                self.set_fate(number, fate)
            entries = [self._entries[number] for number in sorted(self._changed)]
            self._changed.clear()
        ended = [one for one in entries if one._external is not None and not is_open(one)]
        waits = [one.id for one in ended if one._external and one._external.safety == "wait"]
        advances = bool(ended) or any(one.id not in self.log.by_id for one in entries)
        return Changes({one.id: entry_line(one, WHOLE) for one in entries}, waits, advances)

    def put_back(self, changes: Changes) -> None:
        with self._lock:
            self._changed.update(changes.lines)

    def _put(self, entry: Entry) -> None:
        self._entries[entry.id] = entry
        self._changed.add(entry.id)

    def _values(self, call: TrackedCall, match: Match, old: Entry | None) -> dict[str, Any]:
        """An external call that is made again says everything anew."""
        kept = ("metadata",) if match.safety is not None else ("metadata", "events")
        before = {} if old is None else values_of(old)
        values = {**match.shown, **{name: before[name] for name in kept if name in before}}
        if match.safety is not None and (settings := settings_of(call.module)) is not None:
            values["settings"] = self.log.snapshots.of(settings)
        return values

    def _after(self, number: int, external: External) -> External:
        """A call that was in doubt stays so if another try of it fails."""
        old = self.log.by_id.get(number)
        was_in_doubt = old is not None and self._player.history.had_effect(old)
        stays = was_in_doubt and external.ending == "failed" and external.safety != "wait"
        return dataclasses.replace(external, ending="in_doubt" if stays else external.ending)


def _mark(type: str, snapshot: Any) -> str:
    return fingerprint([type, comparable(snapshot)])


def as_json(snapshot: object) -> str:
    return json.dumps(snapshot, separators=(",", ":"))
