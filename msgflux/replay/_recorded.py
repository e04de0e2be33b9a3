"""The recorded calls, filed by their keys and their inputs."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msgflux.basics.internal import relative
from msgflux.records import Entry
from msgflux.records.internal import children_of, placed, role_of, values_of
from msgflux.replay._inputs import Inputs, fingerprint, fits, inputs_of
from msgflux.runtime.internal import Place
from msgflux.values.internal import REDACTED

TOP = -1  # stands for the caller of the outermost calls
ANYWHERE = -2  # stands for any caller


class _Group:
    """The calls with one key, in the order in which they began."""

    def __init__(self) -> None:
        self.entries: deque[Entry] = deque()
        self._by_inputs: dict[tuple[str, bool], deque[Entry]] | None = None
        self._redacted: list[tuple[Entry, Inputs]] = []

    def with_inputs(self, inputs: Inputs, ok: bool) -> Iterator[deque[Entry]]:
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

    Attributes:
        effects: The external calls that succeeded.
        keys: Each entry's key, by its id.
    """

    def __init__(self, entries: Sequence[Entry], root: Entry | None) -> None:
        self.children = children_of(entries)
        self.effects: list[Entry] = []
        self.keys: dict[int, str] = {}
        self._groups: dict[tuple[int, str], _Group] = defaultdict(_Group)  # by caller and key
        self._by_key: dict[str, list[Entry]] = defaultdict(list)  # taken or not
        self._taken: set[int] = set()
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
            live_key = place.key_for(self.step_of(entry).name, entry.name, wrapper)
        self.keys[entry.id] = key
        for one in {key, live_key}:
            self._by_key[one].append(entry)
            for caller in (*callers, ANYWHERE):
                self._groups[caller, one].entries.append(entry)
        if role_of(entry) == "external" and entry.status == "ok":
            self.effects.append(entry)
        # A step is also filed under its wrappers' caller, in case they have been removed.
        return _Above((*callers, entry.id) if wrapper else (entry.id,), outermost, root_path)

    def step_of(self, entry: Entry) -> Entry:
        """The entry itself, or that of the step inside all its wrappers."""
        while role_of(entry) == "wrapper" and (inside := self.children.get(entry.id)):
            entry = inside[-1]
        return entry

    def first(self, key: str) -> Entry | None:
        """The first call with this key, taken or not."""
        return self._by_key[key][0] if key in self._by_key else None

    def has_success_within(self, key: str) -> bool:
        """Whether a call that succeeded is left with this key, or inside one that failed."""
        stack = list(self._by_key.get(key, ()))
        while stack:
            entry = stack.pop()
            if entry.status != "ok" or entry.module_id is None:
                stack += self.children.get(entry.id, ())
            elif entry.id not in self._taken:
                return True
        return False

    def take_equal(
        self, caller: int, key: str, inputs: Callable[[], Inputs], *, ok: bool = False
    ) -> Entry | None:
        """The first call left with these inputs; with `ok`, the first that succeeded."""
        group = self._groups.get((caller, key))
        for entries in () if group is None else group.with_inputs(inputs(), ok):
            if (entry := self._take(entries)) is not None:
                return entry
        return None

    def take_nearest(self, caller: int, key: str, inputs: Callable[[], Inputs]) -> Entry | None:
        """The first call left with these inputs, or else the first with any."""
        group = self._groups.get((caller, key))
        if group is None:
            return None
        equal = self.take_equal(caller, key, inputs) if len(group.entries) > 1 else None
        return equal or self._take(group.entries)

    def untaken(self, caller: int, key: str) -> list[Entry] | None:
        """The calls left with this key, or `None` if there never was one."""
        group = self._groups.get((caller, key))
        return None if group is None else [e for e in group.entries if e.id not in self._taken]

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
