"""The recorded calls, filed by where they stood and what they were given."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgflux.basics.internal import relative
from msgflux.records import Entry
from msgflux.records.internal import children_of, values_of
from msgflux.replay._inputs import fingerprint, fits, inputs_of
from msgflux.replay._places import Places, Spot
from msgflux.values.internal import REDACTED

TOP = -1  # stands for the caller of the outermost calls
ANYWHERE = -2


def known_by(path: str, name: str, spot: Spot, root_path: str, *, wraps: bool) -> str:
    """What tells a call from its siblings, whichever entry a replay starts from."""
    # A block's name may be made from data, which may differ now or have been redacted.
    if spot.block and (from_block := relative(path, spot.block)):
        return from_block
    from_root = relative(path, root_path)
    from_caller = relative(path, spot.path)
    if from_caller is not None:
        return from_caller
    return by_name(name, wraps) if from_root is None else f"/{from_root}"


def by_name(name: str, wraps: bool) -> str:
    return "?" if wraps else f"?{name}"


class _Shelf:
    """The calls at one place, in the order in which they began."""

    def __init__(self) -> None:
        self.entries: deque[Entry] = deque()
        self._by_inputs: dict[tuple[str, bool], deque[Entry]] | None = None
        self._redacted: list[tuple[Entry, Any]] = []

    def with_inputs(self, inputs: Any, ok: bool) -> Iterator[deque[Entry]]:
        if self._by_inputs is None:
            self._by_inputs = defaultdict(deque)
            for entry in self.entries:
                recorded = inputs_of(values_of(entry))
                text = fingerprint(recorded)
                for only_ok in {False, entry.status == "ok"}:
                    self._by_inputs[text, only_ok].append(entry)
                if REDACTED in text:
                    self._redacted.append((entry, recorded))
        yield self._by_inputs.get((fingerprint(inputs), ok), deque())
        for entry, recorded in self._redacted:
            if (not ok or entry.status == "ok") and fits(recorded, inputs):
                yield deque([entry])


class RecordedCalls:
    """Each recorded call can be taken once.

    Args:
        entries: All those on the tape.
        root: The call to replay, or `None` for every outermost call, each known by its name.

    Attributes:
        effects: The external calls that succeeded.
    """

    def __init__(self, entries: Sequence[Entry], root: Entry | None) -> None:
        self.places = Places()
        self.children = children_of(entries)
        self.effects: list[Entry] = []
        self._shelves: dict[tuple[int, int], _Shelf] = defaultdict(_Shelf)
        self._at: dict[int, list[Entry]] = defaultdict(list)  # by place, taken or not
        self._taken: set[int] = set()
        # For each entry: the spot and the callers of the calls inside it, and its root's path.
        above: dict[int | None, tuple[Spot, tuple[int, ...], str]] = {}
        top: tuple[Spot, tuple[int, ...], str] = (Spot(), (TOP,), "")
        for entry in entries:
            if entry is root or (root is None and entry.parent_id is None):
                spot, callers, root_path = top
            elif entry.parent_id in above:
                spot, callers, root_path = above[entry.parent_id]
            else:
                continue
            if entry.module_id is None:  # a traced block is no part of a place
                above[entry.id] = spot._replace(block=entry.path), callers, root_path
                continue
            if entry._role == "external" and entry.status == "ok":
                self.effects.append(entry)
            wraps = entry._role == "wrapper"
            if spot.place:
                key = known_by(entry.path, entry.name, spot, root_path, wraps=wraps)
            else:
                key, root_path = "" if root else by_name(entry.name, wraps), entry.path
            place, inside = self.places.enter(
                spot, entry.path, entry.name, entry.attributes, wraps=wraps, known_by=key
            )
            self._at[place].append(entry)
            for caller in (*callers, ANYWHERE):
                self._shelves[caller, place].entries.append(entry)
            # A step is also filed under its wrappers' caller, in case they have been removed.
            above[entry.id] = inside, (*callers, entry.id) if wraps else (entry.id,), root_path

    def path_at(self, place: int) -> str | None:
        """As recorded. A shared module's may lie outside the call that is being replayed."""
        return self._at[place][0].path if place in self._at else None

    def has(self, place: int) -> bool:
        return place in self._at

    def has_success_within(self, place: int) -> bool:
        """Whether a call that succeeded is left at a place, or inside one that failed there."""
        stack = list(self._at.get(place, ()))
        while stack:
            entry = stack.pop()
            if entry.status != "ok" or entry.module_id is None:
                stack += self.children.get(entry.id, ())
            elif entry.id not in self._taken:
                return True
        return False

    def take_equal(
        self, caller: int, place: int, inputs: Callable[[], Any], *, ok: bool = False
    ) -> Entry | None:
        """The first call left with these inputs; with `ok`, the first that succeeded."""
        shelf = self._shelves.get((caller, place))
        for entries in () if shelf is None else shelf.with_inputs(inputs(), ok):
            if (entry := self._take(entries)) is not None:
                return entry
        return None

    def take_nearest(self, caller: int, place: int, inputs: Callable[[], Any]) -> Entry | None:
        """The first call left with these inputs, or else the first with any."""
        shelf = self._shelves.get((caller, place))
        if shelf is None:
            return None
        equal = self.take_equal(caller, place, inputs) if len(shelf.entries) > 1 else None
        return equal or self._take(shelf.entries)

    def untaken(self, caller: int, place: int) -> list[Entry] | None:
        """The calls left at a place, or `None` if there never was one."""
        shelf = self._shelves.get((caller, place))
        return None if shelf is None else [e for e in shelf.entries if e.id not in self._taken]

    def events(self, entry: Entry) -> list[Any]:
        """Those of a call and of the calls inside it, as `[order, type, value]`."""
        found, stack = [], [entry]
        while stack:
            entry = stack.pop()
            found += values_of(entry).get("events", ())
            stack += self.children.get(entry.id, ())
        return sorted(found, key=lambda event: event[0])

    def _take(self, entries: deque[Entry]) -> Entry | None:
        while entries:
            entry = entries.popleft()
            if entry.id not in self._taken:
                self._taken.add(entry.id)
                return entry
        return None
