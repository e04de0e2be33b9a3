"""The recorded effects that no call of this run has stood for so far."""

import math
from collections import defaultdict

from msgflux.records import Entry
from msgflux.records.internal import Fate, values_of
from msgflux.replay._history import SIDE_BY_SIDE, History
from msgflux.replay._inputs import fingerprint, fits, inputs_of
from msgflux.replay._matching import Match
from msgflux.values.internal import REDACTED

_Effects = dict[int, Entry]  # by id, in order


class Unused:
    """If one is left, the code has taken another course, on which it may have that effect again.

    Args:
        history: The recorded calls.
        keys: The key of each, by its id.

    Attributes:
        aside: The ids of the entries that this run goes on without.
        excused: By id, the fates of those that the user has let it replace or pass by.
    """

    def __init__(self, history: History, keys: dict[int, str]) -> None:
        self._history = history
        self.excused: dict[int, Fate] = {}
        self.aside: set[int] = set()
        self._within: dict[int, _Effects] = defaultdict(dict)  # by the id of each call around
        self._alike: dict[object, _Effects] = defaultdict(dict)  # by key, and by name and inputs
        self._lists: dict[int, list[_Effects]] = {}  # those of the above that each effect is in
        self._repeats: dict[int, list[int]] = {}  # by id: the equal requests that are one effect
        requests: dict[object, list[int]] = defaultdict(list)
        for effect in (*history.effects, *history.cleanups()):
            marks = keys[effect.id], (effect.name, fingerprint(inputs_of(values_of(effect))))
            lists = [self._within[one.id] for one in history.around(effect)]
            self._lists[effect.id] = lists = [*lists, *(self._alike[mark] for mark in marks)]
            for effects in lists:
                effects[effect.id] = effect
            if history.externals[effect.id].safety == "if_equal":
                self._repeats[effect.id] = requests[marks, effect._key_seed]
                self._repeats[effect.id].append(effect.id)
        for entry in history.entries:
            if entry._fate in ("replaced", "passed"):
                self.excuse(entry, entry._fate)

    def use(self, entry: Entry) -> None:
        """Its repeats count too: a `Retry` may need fewer attempts than it did."""
        ids = self._repeats.get(entry.id, [entry.id])
        while ids:
            for effects in self._lists.pop(used := ids.pop(), ()):
                effects.pop(used, None)

    def set_aside(self, entry: Entry) -> None:
        """This run need not make a call, nor those inside it."""
        self.aside.add(entry.id)
        for one in self._history.inside(entry):
            self.use(one)

    def pass_by(self, entry: Entry) -> None:
        """The same, but a later call that looks like one of their effects still stops."""
        for effect in self.within(entry):
            for one in self._history.around(effect):
                del self._within[one.id][effect.id]

    def excuse(self, entry: Entry, fate: Fate) -> None:
        """Either of those, for later resumes too."""
        inside = self.within(entry) if fate == "passed" else self._history.inside(entry)
        self.excused.update((one.id, fate) for one in inside)
        (self.pass_by if fate == "passed" else self.set_aside)(entry)

    def within(self, entry: Entry) -> list[Entry]:
        """Itself too, if it is one."""
        return [*self._within.get(entry.id, {}).values()]

    def moved(self, match: Match) -> list[Entry]:
        """Those with a call's name and inputs, at another place."""
        equal = self._alike.get((match.name, text := fingerprint(match.inputs)), {})
        if equal or REDACTED not in text:
            return [*equal.values()]
        # An older release may have stored what is hidden today.
        named = (one for one in self._history.effects if one.name == match.name)
        unused = (one for one in named if one.id in self._lists)
        return [one for one in unused if fits(inputs_of(values_of(one)), match.inputs)]

    def at_place_of(self, match: Match) -> list[Entry]:
        return [*self._alike.get(match.key, {}).values()]

    def before(self, match: Match) -> list[Entry]:
        """Those that the run has passed by, on its way to this call."""
        own = None  # the outermost entry so far that the call is inside
        while (above := match.above) is not None:
            own = match.entry or own
            # An item with other inputs may be one that had another place in the list.
            shifted = match.position == "item" and match.entry is not None and not match.is_equal
            if above.entry is not None and (shifted or match.position not in SIDE_BY_SIDE):
                held = self._within.get(above.entry.id, {})
                ours = {} if own is None else self._within.get(own.id, {})
                others = (held[key] for key in held if key not in ours)
                end = math.inf if own is None or shifted else own.start_ns
                earlier = (one for one in others if one.start_ns < end)
                if len(held) > len(ours) and (found := list(earlier)):
                    return found
            match = above
        return []
