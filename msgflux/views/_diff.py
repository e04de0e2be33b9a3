"""Finds the calls in which two tapes differ."""

import itertools
import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgflux.basics.internal import printable, relative, shorten
from msgflux.records import Entry
from msgflux.records.internal import CallLog, arguments_of, children_of, has_values, values_of
from msgflux.values import Spec
from msgflux.values.internal import (
    Difference,
    fact,
    in_members,
    in_text,
    in_value,
    spec_text,
    text_of,
)
from msgflux.views._text import padded, width_of

_POSITIONS = ("flow.branch", "flow.item")  # with its path, these tell a call from its siblings
_Pair = tuple[Entry | None, Entry | None]


class CallDifference(NamedTuple):
    """A call that differs between two tapes."""

    recorded: Entry | None  # `None` if only the actual tape has the call
    actual: Entry | None  # `None` if only the recorded tape has it
    difference: Difference
    cancelled: bool  # whether the call, or one around it, was cancelled
    callers: tuple[Entry, Entry] | None  # the call's recorded parent and its actual one

    def place(self, recorded: CallLog, actual: CallLog) -> str:
        """Such as `lookup.step (HTTP), item 3, attempt 2`."""
        log, entry = (recorded, self.recorded) if self.recorded else (actual, self.actual)
        assert entry is not None
        label = f"{entry.path} ({entry.name})" if entry.path else entry.name
        positions: list[str] = []
        while entry is not None:
            for kind in ("attempt", "item"):
                if f"flow.{kind}" in entry.attributes:
                    positions.append(f"{kind} {fact(entry.attributes[f'flow.{kind}'])}")
            entry = None if entry.parent_id is None else log.by_id[entry.parent_id]
        return ", ".join([label, *reversed(positions)])

    def lines(self, recorded_label: str, actual_label: str) -> list[str]:
        """What differs, and under it each side's text after that side's label."""
        where, recorded, actual = self.difference
        labels = [f"{printable(label)}:" for label in (recorded_label, actual_label)]
        width = max(map(width_of, labels))
        sides = zip(labels, (recorded, actual), strict=True)
        return [f"  {where}", *(f"    {padded(label, width)} {text}" for label, text in sides)]


def first_difference(
    recorded: CallLog, actual: CallLog, *, values: bool = True
) -> CallDifference | None:
    """The first call whose inputs, outcome or very presence differs, or `None`.

    A call's inputs come before the calls inside it, and its outcome after them, so this is the
    cause and not an effect. For the same reason, a difference in a call that was cancelled is
    given only if there is no other.
    """
    in_cancelled_call = None
    for found in call_differences(recorded.entries, actual.entries, values=values):
        if not found.cancelled:
            return found
        in_cancelled_call = in_cancelled_call or found
    return in_cancelled_call


def call_differences(
    recorded: Sequence[Entry], actual: Sequence[Entry], *, values: bool, base: str = ""
) -> Iterator[CallDifference]:
    """Every difference, each cause before its effects. `base` is the path where `actual` began."""
    ours, theirs = children_of(recorded), children_of(actual)
    # Each item: a pair, its callers, whether those were cancelled, and whether its inputs and the
    # calls inside it have been compared.
    stack: list[tuple[_Pair, tuple[Entry, Entry] | None, bool, bool]] = [
        (pair, None, False, False)
        for pair in reversed(_pairs(ours[None], theirs[None], values, base))
    ]
    while stack:
        pair, callers, cancelled, inside_done = stack.pop()
        cancelled = cancelled or any(e is not None and e.status == "cancelled" for e in pair)
        left, right = pair
        found: Difference | None
        if left is None or right is None:
            found = Difference("call", *("not made" if e is None else _outcome(e) for e in pair))
        elif inside_done:
            found = in_outcome(left, right, values)
        else:
            found = _in_inputs(left, right, values)
            stack.append((pair, callers, cancelled, True))
            inside = _pairs(ours[left.id], theirs[right.id], values, base)
            stack += [(child, (left, right), cancelled, False) for child in reversed(inside)]
        if found is not None:
            yield CallDifference(left, right, found, cancelled, callers)


def _pairs(ours: list[Entry], theirs: list[Entry], values: bool, base: str) -> list[_Pair]:
    """Match siblings by their place, and equal places in order, or by inputs if they overlapped."""
    matches: dict[int, Entry] = {}
    # A module shared with another part of the tree may have its path there, which a run that began
    # at `base` cannot know. It is matched by its name, as it is in the replay itself.
    paths = {entry.path for entry in ours if relative(entry.path, base) is not None}
    others = _by_place(theirs, paths)
    for place, group in _by_place(ours, paths).items():
        candidates = others[place]
        if _overlap(group) or _overlap(candidates):
            by_values = values and all(has_values(entry) for entry in (*group, *candidates))
            waiting: dict[str, deque[Entry]] = defaultdict(deque)
            for entry in candidates:
                waiting[_inputs_key(entry, by_values)].append(entry)
            for entry in group:
                if queue := waiting[_inputs_key(entry, by_values)]:
                    matches[entry.id] = queue.popleft()
            left_over = {entry.id for queue in waiting.values() for entry in queue}
            group = [entry for entry in group if entry.id not in matches]
            candidates = [entry for entry in candidates if entry.id in left_over]
        matches.update((a.id, b) for a, b in zip(group, candidates, strict=False))

    # A call that only the second tape has goes after all the calls that began before it there.
    ranked: list[tuple[float, _Pair]] = [(i, (e, matches.get(e.id))) for i, e in enumerate(ours)]
    ranks = {right.id: rank for rank, (_, right) in ranked if right is not None}
    latest = -1.0
    for entry in theirs:
        if entry.id in ranks:
            latest = max(latest, ranks[entry.id])
        else:
            ranked.append((latest + 0.5, (None, entry)))
    return [pair for _, pair in sorted(ranked, key=lambda item: item[0])]


def _by_place(entries: list[Entry], paths: set[str]) -> dict[tuple[str, ...], list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        position = (text_of(entry.attributes[k], 1000) for k in _POSITIONS if k in entry.attributes)
        groups[entry.path if entry.path in paths else f"?{entry.name}", *position].append(entry)
    return groups


def _overlap(entries: list[Entry]) -> bool:
    return any(b.start_ns < a.start_ns + a.duration_ns for a, b in itertools.pairwise(entries))


def _inputs_key(entry: Entry, values: bool) -> str:
    return json.dumps(dict(arguments_of(entry)) if values else entry.inputs, sort_keys=True)


def _in_inputs(left: Entry, right: Entry, values: bool) -> Difference | None:
    if left.name != right.name:
        return Difference("module", left.name, right.name)
    found = None
    if values and has_values(left) and has_values(right):
        found = in_members(dict(arguments_of(left)), dict(arguments_of(right)))
    return found or _in_specs(left.inputs, right.inputs)


def in_outcome(left: Entry, right: Entry, values: bool) -> Difference | None:
    """The first difference in two calls' status, error or output."""
    if left.status != right.status:
        return Difference("status", _outcome(left), _outcome(right))
    if (a := left.error) and (b := right.error):
        if a.type != b.type:
            return Difference("error", shorten(str(a), 200), shorten(str(b), 200))
        if a.message is not None and b.message is not None and a.message != b.message:
            return in_text(a.message, b.message, f"{a.type} message")
    found = None
    if values and has_values(left) and has_values(right):
        outputs = values_of(left).get("output"), values_of(right).get("output")
        found = in_value(*outputs, "output")
    return found or _in_specs(left.outputs, right.outputs)


def _in_specs(left: tuple[Spec, ...], right: tuple[Spec, ...]) -> Difference | None:
    ours, theirs = ({spec.name: spec for spec in specs} for specs in (left, right))
    for name in {**ours, **theirs}:
        sides = ours.get(name), theirs.get(name)
        if sides[0] != sides[1]:
            return Difference(name, *("nothing" if s is None else spec_text(s) for s in sides))
    return None


def _outcome(entry: Entry) -> str:
    return f"error ({shorten(str(entry.error), 200)})" if entry.error else entry.status
