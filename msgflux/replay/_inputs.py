"""Whether two calls had the same inputs, told from their snapshots."""

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any

from msgflux.basics.internal import Json
from msgflux.values.internal import (
    DEFAULT_POLICY,
    REDACTED,
    compared_fields,
    fits_text,
    stable_name,
)

Inputs = dict[str, Any]  # the snapshots of a call's `args` and `kwargs`, made comparable
Fits = Callable[[object, object], bool]  # `fits` or `equals`

# What version 1 did not keep of HTTP values, and of values that are stored as their text.
_ADDED = ("elapsed", "history", "encoding", "reason_phrase", "http_version", "library", "type")
_OF_MOMENTS = ("fold", "zone_name")


class _Hidden(str):
    """`[redacted]` in place of a whole value, as opposed to a value that is that text."""


def comparable(data: Json) -> Json:
    """A snapshot without what may differ between equal values in two processes.

    It keeps nothing that a version 1 tape lacks, so that inputs on one still match.
    """
    if isinstance(data, list):
        return [comparable(item) for item in data]
    if not isinstance(data, dict):
        return data
    match data:
        case {"$": "redacted"}:
            return comparable(data.get("value", _Hidden(REDACTED)))
        case {"$": "object", "type": str(name), "fields": dict()}:
            # By name alone: the module that one process calls `app` is another's `__main__`.
            return {
                "$": "object",
                "type": ":" + name.partition(":")[2],
                "fields": comparable(compared_fields(data)),
            }
        case {"$": "exception", "types": [str(name), *_], "message": message}:
            return comparable({"$": "object", "type": name, "fields": {"message": message}})
        case {"$": "datetime" | "time"}:
            return {key: item for key, item in data.items() if key not in _OF_MOMENTS}
        case {"$": "subclass", "value": value}:
            return comparable(value)
        case {"$": "dict", "items": list(items)} if (plain := _with_text_keys(items)) is not None:
            return comparable(plain)
        case {"$": "set" | "frozenset" as tag, "items": list(items)}:
            return {"$": tag, "items": sorted(map(comparable, items), key=fingerprint)}
        case {"$": "response" | "request" | "headers" | "url"} | {"$": _, "type": _, "value": _}:
            return {key: comparable(item) for key, item in data.items() if key not in _ADDED}
    return {key: comparable(item) for key, item in data.items()}


def _with_text_keys(items: list[Json]) -> dict[str, Json] | None:
    """A dict whose keys are subclasses of `str`, as one with plain keys is stored."""
    plain: dict[str, Json] = {}
    for item in items:
        match item:
            case [str(key) | {"$": "subclass", "value": str(key)}, value] if key != "$":
                plain[key] = value
            case _:
                return None
    return plain


def inputs_of(values: Mapping[str, Any]) -> Inputs:
    return {"args": comparable(values["args"]), "kwargs": comparable(dict(values["kwargs"]))}


def fingerprint(inputs: object) -> str:
    return json.dumps(inputs, sort_keys=True)


def equals(recorded: object, actual: object) -> bool:
    """For values that were stored whole, in which `[redacted]` is text like any other."""
    return fingerprint(recorded) == fingerprint(actual)


def fits(recorded: object, actual: object) -> bool:
    """Equality, where a redacted part stands for anything: its policy is not on the tape.

    The recorded side may also show what is hidden today, if an older release wrote it.
    """
    if isinstance(actual, _Hidden) and recorded is not None and not isinstance(recorded, bool):
        return True
    if isinstance(recorded, str):
        return recorded == REDACTED or (isinstance(actual, str) and _fits_text(recorded, actual))
    match recorded, actual:
        case {"$": "bytes", "base64": str(old)}, {"$": "bytes", "base64": str(new)}:
            return old == new or _fits_bytes(old, new)
        case [str(name), str()], [str(same), str(value)] if name == same and value == REDACTED:
            if DEFAULT_POLICY.hides(name):  # a stored header, which bears no mark
                return True
    if isinstance(recorded, list) and isinstance(actual, list):
        return len(recorded) == len(actual) and all(map(fits, recorded, actual))
    if isinstance(recorded, dict) and isinstance(actual, dict):
        return recorded.keys() == actual.keys() and all(
            fits(recorded[k], actual[k]) for k in recorded
        )
    return type(recorded) is type(actual) and bool(recorded == actual)


def _fits_text(recorded: str, actual: str) -> bool:
    if recorded == actual or (REDACTED in recorded and fits_text(recorded, actual)):
        return True
    return REDACTED in actual and DEFAULT_POLICY.scrub(recorded) == actual


def _fits_bytes(recorded: str, actual: str) -> bool:
    try:
        return _fits_text(base64.b64decode(recorded).decode(), base64.b64decode(actual).decode())
    except ValueError:  # only text is redacted
        return False


def is_error_of(snapshot: Json, name: str) -> bool:
    """Whether it is that of an exception of this class, or of one below it."""
    kinds = snapshot.get("types") if isinstance(snapshot, dict) else None
    return isinstance(kinds, list) and any(stable_name(str(kind)) == name for kind in kinds)


def adds_redacted(recorded: Json, actual: Json) -> bool:
    """Whether a comparable value has `[redacted]` in a place where the recorded one has none."""
    if isinstance(recorded, list) and isinstance(actual, list) and len(recorded) == len(actual):
        return any(map(adds_redacted, recorded, actual))
    if isinstance(recorded, dict) and isinstance(actual, dict) and "base64" not in actual:
        return any(adds_redacted(recorded.get(key), value) for key, value in actual.items())
    return REDACTED in fingerprint(actual) and REDACTED not in fingerprint(recorded)
