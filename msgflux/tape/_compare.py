"""Finds where two values, or two tapes, first differ."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from msgflux.autodiff._tensor import Tensor
from msgflux.errors import TapeError
from msgflux.tape._decode import Decoder
from msgflux.tape._describe import arguments_of, describe, fact, spec_text, text_of
from msgflux.tape._entry import Entry, shorten
from msgflux.tape._render import children_of, printable
from msgflux.tape._spec import Spec

if TYPE_CHECKING:
    from msgflux.tape._tape import Tape

_SHOWN = 80  # characters of a value
STAMPS = ("flow.branch", "flow.item")
_ABSENT = object()
_decode = Decoder({})

_Pair = tuple[Entry | None, Entry | None]


class Difference(NamedTuple):
    """What differs, such as `order['items'][2]`, and a short text for each side."""

    where: str
    recorded: str
    actual: str

    def __str__(self) -> str:
        return printable(f"{self.where}: recorded {self.recorded}, actual {self.actual}")


class Parting(NamedTuple):
    """The call at which two tapes part. One of its entries is `None` if only one tape has it."""

    place: str
    recorded: Entry | None
    actual: Entry | None
    difference: Difference


def first_difference(recorded: Any, actual: Any, where: str = "value") -> str | None:
    """One line on where two snapshots first differ, or `None` if they are equal.

    Types count, so `1` is not `1.0`. NaN equals NaN. These do not count: the order of a dict's
    keys, an array's layout in memory, and a response's headers, which hold the time of day.
    """
    found = _difference(recorded, actual, where)
    return None if found is None else str(found)


def find_parting(recorded: Tape, actual: Tape, *, values: bool = True) -> Parting | None:
    """The first call whose inputs, outcome or very presence differs, or `None`.

    A call's inputs come before the calls inside it, and its outcome after them, so this is the
    cause and not an effect. For the same reason, a difference in a call that was cancelled is
    given only if there is no other.
    """
    effect = None
    for pair, difference, cancelled in _differences(recorded, actual, values):
        if not cancelled:
            effect = pair, difference
            break
        effect = effect or (pair, difference)
    if effect is None:
        return None
    (left, right), difference = effect
    return Parting(_place(recorded, left) or _place(actual, right), left, right, difference)


def _difference(left: Any, right: Any, where: str) -> Difference | None:
    if type(left) is type(right) and type(left) not in (dict, list) and left == right:
        return None
    if type(left) is str and type(right) is str:
        return _in_text(left, right, where)
    try:
        if type(left) is dict and type(right) is dict and left.get("$") == right.get("$"):
            if "base64" in left and "base64" in right:
                return None if left == right else _in_binary(left, right, where)
            if left.get("$") == "redacted" and "value" in left and "value" in right:
                return _difference(left["value"], right["value"], where)
        (kind, ours), (other_kind, theirs) = _members(left), _members(right)
    except (TapeError, LookupError, TypeError, ValueError, AttributeError):  # a damaged snapshot
        kind = other_kind = None
    if kind is not None and kind == other_kind:
        return _first(
            _difference(ours.get(step, _ABSENT), theirs.get(step, _ABSENT), where + step)
            for step in {**ours, **theirs}
        )
    if type(left) is dict and left == right:
        return None
    return Difference(shorten(where, 200), _shown(left), _shown(right))


def _first(found: Iterable[Difference | None]) -> Difference | None:
    return next(filter(None, found), None)


def _shown(snapshot: Any) -> str:
    return "nothing" if snapshot is _ABSENT else describe(snapshot, _SHOWN)


def _members(data: Any) -> tuple[object, dict[str, Any]]:
    """A container's kind, and its members by the step that leads to each. Others have no kind."""
    if type(data) is list:
        return "list", {f"[{index}]": item for index, item in enumerate(data)}
    if type(data) is not dict:
        return None, {}
    match data.get("$"):
        case None:
            return "dict", {f"[{key!r}]": item for key, item in data.items()}
        case "dict":
            return "dict", {f"[{_key(key)}]": item for key, item in data["items"]}
        case "tuple":
            return "tuple", _members(data["items"])[1]
        case "array" | "scalar" if "items" in data:
            members = _members(data["items"])[1].items()
            kind = data["$"], data["dtype"], data["shape"]
            return kind, {f".flat{step}": item for step, item in members}
        case "object":
            return ("object", data["type"]), {f".{k}": v for k, v in data["fields"].items()}
        case "exception":
            members = {"message": data["message"], "args": data["args"]}.items()
            return ("exception", data["types"][0]), {
                f".{name}": item for name, item in (*members, *data["attributes"].items())
            }
        case "response":
            return "response", {".status_code": data["status"], ".content": data["content"]}
    return None, {}


def _key(key: Any) -> str:
    # In full, since two keys that are shortened alike would be taken for one.
    return json.dumps(key) if type(key) in (dict, list) else repr(key)


def _in_text(left: Any, right: Any, where: str) -> Difference:
    """Long texts are shown from just before the place where they differ."""
    start = 0
    if max(len(left), len(right)) > _SHOWN:
        unequal = (i for i, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
        start = max(next(unequal, min(len(left), len(right))) - 20, 0)
    sides = (
        repr(text[start : start + _SHOWN]) + "…" * (len(text) > start + _SHOWN)
        for text in (left, right)
    )
    return Difference(shorten(where, 200) + (f"[{start}:]" if start else ""), *sides)


def _in_binary(left: Any, right: Any, where: str) -> Difference | None:
    if "dtype" not in left:
        return _in_text(_decode(left), _decode(right), where)
    decoded = _decode(left), _decode(right)
    a, b = (v.value() if isinstance(v, Tensor) else np.asarray(v) for v in decoded)
    if a.dtype != b.dtype or a.shape != b.shape:
        return Difference(where, f"{a.dtype}{list(a.shape)}", f"{b.dtype}{list(b.shape)}")
    unequal = np.asarray((a != b) & ((a == a) | (b == b)))
    if not unequal.any():
        return None
    index = tuple(map(int, np.unravel_index(unequal.argmax(), a.shape)))
    return Difference(where + (str(list(index)) if index else ""), str(a[index]), str(b[index]))


def _differences(
    recorded: Tape, actual: Tape, values: bool
) -> Iterator[tuple[_Pair, Difference, bool]]:
    """Each with whether it lies within a cancelled call."""
    ours, theirs = children_of(recorded.entries), children_of(actual.entries)
    stack = [(pair, False, False) for pair in reversed(_pairs(ours[None], theirs[None], values))]
    while stack:
        pair, cancelled, entered = stack.pop()
        cancelled = cancelled or any(e is not None and e.status == "cancelled" for e in pair)
        left, right = pair
        found: Difference | None
        if left is None or right is None:
            found = Difference("call", *("not made" if e is None else _outcome(e) for e in pair))
        elif entered:
            found = _in_outcome(left, right, values)
        else:
            found = _in_inputs(left, right, values)
            stack.append((pair, cancelled, True))
            inside = _pairs(ours[left.id], theirs[right.id], values)
            stack += [(child, cancelled, False) for child in reversed(inside)]
        if found is not None:
            yield pair, found, cancelled


def _pairs(ours: list[Entry], theirs: list[Entry], values: bool) -> list[_Pair]:
    """Match siblings by their place, and equal places in order, unless their order was chance."""
    partner: dict[int, Entry] = {}
    others = _by_place(theirs)
    for place, group in _by_place(ours).items():
        candidates = others[place]
        if _overlap(group) or _overlap(candidates):
            both = values and all(entry._values for entry in (*group, *candidates))
            waiting: dict[str, deque[Entry]] = defaultdict(deque)
            for entry in candidates:
                waiting[_inputs_key(entry, both)].append(entry)
            for entry in group:
                if queue := waiting[_inputs_key(entry, both)]:
                    partner[entry.id] = queue.popleft()
            left_over = {entry.id for queue in waiting.values() for entry in queue}
            group = [entry for entry in group if entry.id not in partner]
            candidates = [entry for entry in candidates if entry.id in left_over]
        partner.update((a.id, b) for a, b in zip(group, candidates, strict=False))

    # A call that only the second tape has goes after all the calls that began before it there.
    ranked: list[tuple[float, _Pair]] = [(i, (e, partner.get(e.id))) for i, e in enumerate(ours)]
    ranks = {right.id: rank for rank, (_, right) in ranked if right is not None}
    latest = -1.0
    for entry in theirs:
        if entry.id in ranks:
            latest = max(latest, ranks[entry.id])
        else:
            ranked.append((latest + 0.5, (None, entry)))
    return [pair for _, pair in sorted(ranked, key=lambda item: item[0])]


def _by_place(entries: list[Entry]) -> dict[tuple[str, ...], list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        stamps = (text_of(entry.attributes[k], 1000) for k in STAMPS if k in entry.attributes)
        groups[entry.path, *stamps].append(entry)
    return groups


def _overlap(entries: list[Entry]) -> bool:
    return any(b.start_ns < a.start_ns + a.duration_ns for a, b in itertools.pairwise(entries))


def _inputs_key(entry: Entry, values: bool) -> str:
    return json.dumps(dict(arguments_of(entry)) if values else entry.inputs, sort_keys=True)


def _in_inputs(left: Entry, right: Entry, values: bool) -> Difference | None:
    if left.name != right.name:
        return Difference("module", left.name, right.name)
    found = None
    if values and left._values and right._values:
        ours, theirs = dict(arguments_of(left)), dict(arguments_of(right))
        found = _first(
            _difference(ours.get(name, _ABSENT), theirs.get(name, _ABSENT), name)
            for name in {**ours, **theirs}
        )
    return found or _in_specs(left.inputs, right.inputs)


def _in_outcome(left: Entry, right: Entry, values: bool) -> Difference | None:
    if left.status != right.status:
        return Difference("status", _outcome(left), _outcome(right))
    if (a := left.error) and (b := right.error):
        if a.type != b.type:
            return Difference("error", shorten(str(a), 200), shorten(str(b), 200))
        if a.message is not None and b.message is not None and a.message != b.message:
            return _in_text(a.message, b.message, f"{a.type} message")
    found = None
    if values and left._values and right._values:
        outputs = left._values.data.get("output"), right._values.data.get("output")
        found = _difference(*outputs, "output")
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


def _place(tape: Tape, entry: Entry | None) -> str:
    """Such as `lookup.step (HTTP), item 3, attempt 2`."""
    if entry is None:
        return ""
    label = f"{entry.path} ({entry.name})" if entry.path else entry.name
    stamps: list[str] = []
    while entry is not None:
        facts = entry.attributes
        stamps += [
            f"{k} {fact(facts[f'flow.{k}'])}" for k in ("attempt", "item") if f"flow.{k}" in facts
        ]
        entry = None if entry.parent_id is None else tape._log.by_id[entry.parent_id]
    return ", ".join([label, *reversed(stamps)])
