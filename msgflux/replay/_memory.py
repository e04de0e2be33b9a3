"""Adds what a resume really did to the calls that it started from, for the next one to go by.

The result is one tree. A call that ran again takes the place of its entry, a new one is added, and
whatever the resume did not reach stays. No longer being the story of one run, it states the fate
of each failure.
"""

import dataclasses
import itertools

from msgflux.basics.internal import join_path
from msgflux.records import Entry
from msgflux.records.internal import CallLog, Fate
from msgflux.replay._history import History
from msgflux.replay._outlived import was_outlived
from msgflux.replay._player import Player


def remember(tape: CallLog, run: CallLog, player: Player) -> None:
    """`run` is a closed log of the resume that `player` followed."""
    before, matches = player.history, player.matcher.matches
    entries = _without_stops(run, player)
    if not entries or before.root is None:
        return
    fates = History(entries, entries[0], player.today).fates
    kept = {entry.id: entry for entry in tape.resumed or tape.entries}
    for entry in before.entries:
        fate = player.unused.excused.get(entry.id, before.fates[entry.id])
        kept[entry.id] = _with_fate(entry, fate)
        kept[entry.id]._outlived = was_outlived(entry, before, player.today)
    # An entry that was only lent belongs to the call that took it.
    matched = sorted(matches.values(), key=lambda match: match.is_equal)
    owners = {match.entry.id: match for match in matched if match.entry is not None}
    ids: dict[int | None, int] = {None: before.root.id}  # those of the calls that really ran
    next_id = itertools.count(max(kept) + 1)
    for entry in entries:
        match = matches.get(entry.id)
        if entry.parent_id not in ids or (match is not None and not match.ran):
            continue
        new = _with_fate(entry, fates.get(entry.id, "open"))
        old = None if match is None else match.entry
        new._outlived = False  # what outlives a resume makes no external call
        if old is None or owners[old.id] is not match:
            new.id, new.parent_id = next(next_id), ids[entry.parent_id]
            new._key = None if match is None else player.matcher.recorded.stored_key(match.key)
        elif entry.status != "ok" and before.is_settled(old):
            ids[entry.id] = old.id
            continue
        else:
            _put_in_place(new, old, player)
            new._outlived = kept[old.id]._outlived
        kept[new.id], ids[entry.id] = new, new.id
    tape.classes.update(run.classes)
    tape.resumed = list(kept.values())


def _without_stops(run: CallLog, player: Player) -> list[Entry]:
    """The entries, with the tape's paths. A stop is no failure: it only cut calls short."""
    entries = []
    for entry in run.entries:
        entry.path = join_path(player.today.root_path, entry.path)
        match = player.matcher.matches.get(entry.id)
        if match is not None and match.after_stop:
            if not (match.ran or entry.replayed):
                continue
            if match.safety is None:
                entry.status, entry.error, entry._decisions = "cancelled", None, None
        entries.append(entry)
    return entries


def _with_fate(entry: Entry, fate: Fate) -> Entry:
    needless = entry.status == "ok" and fate == "handled"
    return dataclasses.replace(entry, _fate=None if needless else fate)


def _put_in_place(new: Entry, old: Entry, player: Player) -> None:
    new.id, new.parent_id, new.path, new.start_ns = old.id, old.parent_id, old.path, old.start_ns
    new._key, new._position = player.matcher.recorded.keys[old.id], old._position
    new._key_seed = new._key_seed or old._key_seed
    if player.history.had_effect(old) and new._external and new._external.ending == "failed":
        new._external = dataclasses.replace(new._external, ending="in_doubt")  # as it was before
