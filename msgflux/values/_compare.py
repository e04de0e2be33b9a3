"""Where two recorded values first differ."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from msgflux.basics.internal import printable, shorten
from msgflux.errors import TapeError
from msgflux.values._classes import stable_name
from msgflux.values._decode import InertDecoder
from msgflux.values._describe import describe

_SHOWN = 80  # characters of a value
_ABSENT = object()
_ADDED_FIELDS = {"msgflux:Usage": [("cached_tokens", 0), ("reasoning_tokens", 0)]}
_decode = InertDecoder()


class Difference(NamedTuple):
    """What differs, such as `order['items'][2]`, and a short text for each side."""

    where: str
    recorded: str
    actual: str

    def __str__(self) -> str:
        return printable(f"{self.where}: recorded {self.recorded}, actual {self.actual}")


def first_difference(recorded: Any, actual: Any, where: str = "value") -> str | None:
    """One line on where two snapshots first differ, or `None` if they are equal.

    Types count, so `1` is not `1.0`. NaN equals NaN. These do not count: the order of a dict's
    keys, an array's layout in memory, a response's headers, which hold the time of day, private
    attributes, and which subclass of a built-in class holds a value.
    """
    found = in_value(recorded, actual, where)
    return None if found is None else str(found)


def in_value(left: Any, right: Any, where: str) -> Difference | None:
    left, right = _base(left), _base(right)
    if type(left) is type(right) and type(left) not in (dict, list) and left == right:
        return None
    if type(left) is str and type(right) is str:
        return in_text(left, right, where)
    try:
        if type(left) is dict and type(right) is dict and left.get("$") == right.get("$"):
            if "base64" in left and "base64" in right:
                return None if left == right else _in_binary(left, right, where)
            if left.get("$") == "redacted" and "value" in left and "value" in right:
                return in_value(left["value"], right["value"], where)
        (kind, ours), (other_kind, theirs) = _members(left), _members(right)
    except (TapeError, LookupError, TypeError, ValueError, AttributeError):  # a damaged snapshot
        kind = other_kind = None
    if kind is not None and kind == other_kind:
        return in_members(ours, theirs, where)
    if type(left) is dict and left == right:
        return None
    return Difference(shorten(where, 200), _shown(left), _shown(right))


def in_members(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], where: str = ""
) -> Difference | None:
    """The first difference between two sets of snapshots, by name."""
    found = (
        in_value(ours.get(name, _ABSENT), theirs.get(name, _ABSENT), where + name)
        for name in {**ours, **theirs}
    )
    return next(filter(None, found), None)


def compared_fields(data: Any) -> dict[str, Any]:
    """An object's fields, less those that say no more than an older tape does without them."""
    fields: dict[str, Any] = data["fields"]
    added = _ADDED_FIELDS.get(stable_name(data["type"]))
    return {k: v for k, v in fields.items() if (k, v) not in added} if added else fields


def _base(data: Any) -> Any:
    return data.get("value") if type(data) is dict and data.get("$") == "subclass" else data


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
        case "dict" | "row" as tag:
            return tag, {f"[{_key(_base(key))}]": item for key, item in data["items"]}
        case "tuple" | "deque" as tag:
            return tag, _members(data["items"])[1]
        case "array" | "scalar" if "items" in data:
            members = _members(data["items"])[1].items()
            kind = data["$"], data["dtype"], data["shape"]
            return kind, {f".flat{step}": item for step, item in members}
        case "object":
            return ("object", stable_name(data["type"])), {
                f".{k}": v for k, v in compared_fields(data).items()
            }
        case "exception":
            members = {"message": data["message"], "args": data["args"]}.items()
            return ("exception", stable_name(data["types"][0])), {
                f".{name}": item for name, item in (*members, *data["attributes"].items())
            }
        case "response":
            return "response", {".status_code": data["status"], ".content": data["content"]}
    return None, {}


def _key(key: Any) -> str:
    # In full, since two keys that are shortened alike would be taken for one.
    return json.dumps(key) if type(key) in (dict, list) else repr(key)


def in_text(left: Any, right: Any, where: str) -> Difference:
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
        return in_text(_decode(left), _decode(right), where)
    a, b = (_decode({**side, "$": "array"}) for side in (left, right))
    if a.dtype != b.dtype or a.shape != b.shape:
        return Difference(where, f"{a.dtype}{list(a.shape)}", f"{b.dtype}{list(b.shape)}")
    unequal = np.asarray((a != b) & ((a == a) | (b == b)))
    if not unequal.any():
        return None
    index = tuple(map(int, np.unravel_index(unequal.argmax(), a.shape)))
    return Difference(where + (str(list(index)) if index else ""), str(a[index]), str(b[index]))
