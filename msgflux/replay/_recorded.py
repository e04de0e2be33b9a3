"""The recorded calls, filed by their keys and their inputs."""

from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from msgflux.basics.internal import relative
from msgflux.records import Entry
from msgflux.records.internal import children_of, placed, role_of, values_of
from msgflux.replay._inputs import Fits, Inputs, fingerprint, inputs_of
from msgflux.runtime.internal import Place
from msgflux.values.internal import REDACTED

TOP = -1  # stands for the caller of the outermost calls
ANYWHERE = -2  # stands for any caller


class _Group:
    """The calls with one key, in the order in which they began."""

    def __init__(self) -> None:
        self.entries: deque[Entry] = deque()
        self.unlent: deque[Entry] = deque()
        self.made: set[str] = set()  # the inputs of the live calls so far
        self._by_inputs: dict[str, deque[Entry]] | None = None
        self._all: deque[tuple[Entry, Inputs]] = deque()
        self._redacted: deque[tuple[Entry, Inputs]] = deque()

    def with_inputs(
        self, inputs: Inputs, first: Callable[[Entry], bool], taken: Container[int], fits: Fits
    ) -> Iterator[deque[Entry]]:
        if self._by_inputs is None:
            self._by_inputs = defaultdict(deque)
            for entry in sorted(self.entries, key=first, reverse=True):
                recorded = inputs_of(values_of(entry))
                self._by_inputs[text := fingerprint(recorded)].append(entry)
                self._all.append((entry, recorded))
                if REDACTED in text:
                    self._redacted.append((entry, recorded))
        self.made.add(text := fingerprint(inputs))
        yield self._by_inputs.get(text, deque())
        others = self._all if REDACTED in text else self._redacted
        while others and others[0][0].id in taken:
            others.popleft()
        yield from (deque([entry]) for entry, recorded in others if fits(recorded, inputs))


class _Above(NamedTuple):
    """What the calls inside a recorded one are filed by."""

    callers: tuple[int, ...] = (TOP,)
    outermost: Place | None = Place()  # until the replay's first call that is no wrapper
    root_path: str = ""  # the path of that call


class RecordedCalls:
    """Each recorded call can be taken once.

    Args:
        entries: All those on the tape.
        root: The call to replay, or `None` for every outermost call.
        first: Says which of several equal calls to give out before the others.
        fits: Says whether recorded inputs stand for those of a live call.

    Attributes:
        keys: Each entry's key, by its id.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        root: Entry | None,
        first: Callable[[Entry], bool],
        fits: Fits,
    ) -> None:
        self._children, self._first, self._fits = children_of(entries), first, fits
        self.keys: dict[int, str] = {}
        self._groups: dict[tuple[int, str], _Group] = defaultdict(_Group)  # by caller and key
        self._by_key: dict[str, list[Entry]] = defaultdict(list)  # taken or not
        self._taken: set[int] = set()
        self._lent: set[int] = set()
        inside: dict[int | None, _Above] = {None: _Above()} if root is None else {}
        for entry, place, key in placed(entries):
            above = _Above() if entry is root else inside.get(entry.parent_id)
            if above is not None:
                is_block = entry.module_id is None
                inside[entry.id] = above if is_block else self._file(entry, place, key, above)

    def _file(self, entry: Entry, place: Place, key: str, above: _Above) -> _Above:
        """File a call under its key, and under the one that it has in this replay, if another."""
        callers, outermost, root_path = above
        wrapper, live_key = role_of(entry) == "wrapper", key
        if outermost is not None:
            live_key, root_path = outermost.key_of(entry.name, "", wrapper), entry.path
            outermost = outermost.in_call("", entry.name, "", True) if wrapper else None
        elif relative(entry.path, root_path) is None:  # a shared module, named outside the replay
            live_key = place.key_for(self._step_of(entry).name, entry.name, wrapper)
        self.keys[entry.id] = key
        for one in {key, live_key}:
            self._by_key[one].append(entry)
            for caller in (*callers, ANYWHERE):
                self._groups[caller, one].entries.append(entry)
                self._groups[caller, one].unlent.append(entry)
        # A step is also filed under its wrappers' caller, in case they have been removed.
        return _Above((*callers, entry.id) if wrapper else (entry.id,), outermost, root_path)

    def _step_of(self, entry: Entry) -> Entry:
        """The entry itself, or that of the step inside all its wrappers."""
        while role_of(entry) == "wrapper" and (inside := self._children.get(entry.id)):
            entry = inside[-1]
        return entry

    def first(self, key: str) -> Entry | None:
        """The first call with this key, taken or not."""
        return self._by_key[key][0] if key in self._by_key else None

    def stored_key(self, key: str) -> str:
        """The key under which the tape has the calls that a live call finds by this one."""
        first = self.first(key)
        return key if first is None else self.keys[first.id]

    def take(self, entry: Entry) -> Entry:
        self._taken.add(entry.id)
        return entry

    def take_equal(self, caller: int, key: str, inputs: Inputs) -> Entry | None:
        """The first call left with these inputs."""
        if (group := self._groups.get((caller, key))) is None:
            return None
        for entries in group.with_inputs(inputs, self._first, self._taken, self._fits):
            if (entry := self._pop(entries)) is not None:
                return self.take(entry)
        return None

    def borrow(self, caller: int, key: str) -> Entry | None:
        """The first call left with any inputs. A later call with equal ones may still take it."""
        entries = self._groups.get((caller, key), _Group()).unlent
        while (entry := self._pop(entries)) is not None:
            if entry.id not in self._lent:
                self._lent.add(entry.id)
                break
        return entry

    def next_left(self, caller: int, key: str, besides: Container[int] = ()) -> Entry | None:
        """The first call left, unless it is only one more failed attempt of a call now made."""
        group = self._groups.get((caller, key), _Group())
        if caller != ANYWHERE and (entries := group.entries):
            while entries and self._is_done(entries[0], group, besides):
                entries.popleft()
            return entries[0] if entries else None
        return None

    def untaken(self, caller: int, key: str) -> list[Entry]:
        group = self._groups.get((caller, key), _Group())
        return [entry for entry in group.entries if entry.id not in self._taken]

    def _is_done(self, entry: Entry, group: _Group, besides: Container[int]) -> bool:
        if entry.id in self._taken or entry.id in besides:
            return True
        return entry.status != "ok" and fingerprint(inputs_of(values_of(entry))) in group.made

    def _pop(self, entries: deque[Entry]) -> Entry | None:
        while entries:
            if (entry := entries.popleft()).id not in self._taken:
                return entry
        return None
