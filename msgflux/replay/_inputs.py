"""Whether two calls had the same inputs, told from their snapshots."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from msgflux.basics.internal import Json
from msgflux.values.internal import REDACTED

Inputs = dict[str, Any]  # the snapshots of a call's `args` and `kwargs`, made comparable


def comparable(data: Json) -> Json:
    """A snapshot without what may differ between equal values in two processes."""
    if isinstance(data, list):
        return [comparable(item) for item in data]
    if not isinstance(data, dict):
        return data
    match data:
        case {"$": "redacted"}:
            return comparable(data.get("value", REDACTED))
        case {"$": "object", "type": str(name), "fields": fields}:
            # By name alone: the module that one process calls `app` is another's `__main__`.
            return {
                "$": "object",
                "type": ":" + name.partition(":")[2],
                "fields": comparable(fields),
            }
        case {"$": "exception", "types": [str(name), *_], "message": message}:
            return comparable({"$": "object", "type": name, "fields": {"message": message}})
    return {key: comparable(item) for key, item in data.items()}


def inputs_of(values: Mapping[str, Any]) -> Inputs:
    return {"args": comparable(values["args"]), "kwargs": comparable(dict(values["kwargs"]))}


def fingerprint(inputs: object) -> str:
    return json.dumps(inputs, sort_keys=True)


def fits(recorded: object, actual: object) -> bool:
    """Equality, where a redacted part stands for anything: its policy is not on the tape."""
    if isinstance(recorded, str) and REDACTED in recorded:
        return recorded == REDACTED or (isinstance(actual, str) and _fits_text(recorded, actual))
    if isinstance(recorded, list) and isinstance(actual, list):
        return len(recorded) == len(actual) and all(map(fits, recorded, actual))
    if isinstance(recorded, dict) and isinstance(actual, dict):
        return recorded.keys() == actual.keys() and all(
            fits(recorded[k], actual[k]) for k in recorded
        )
    return type(recorded) is type(actual) and bool(recorded == actual)


def _fits_text(recorded: str, actual: str) -> bool:
    first, *middle, last = recorded.split(REDACTED)
    at = len(first)
    for part in middle:
        at = actual.find(part, at)
        if at < 0:
            return False
        at += len(part)
    return actual.startswith(first) and actual.endswith(last) and at <= len(actual) - len(last)


def tagged(data: Json, tag: str) -> Iterator[Mapping[str, Json]]:
    """The parts of a snapshot with this tag. What an exception holds is not searched."""
    stack = [data]
    while stack:
        item = stack.pop()
        if isinstance(item, list):
            stack += item
        elif isinstance(item, dict):
            if item.get("$") == tag:
                yield item
            elif item.get("$") != "exception":
                stack += item.values()
