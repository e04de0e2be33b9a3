"""The texts in recorded values, whole and unescaped, for a search to go through."""

import base64
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgflux.basics.internal import Json

# The fields of tagged snapshots that hold what a person might look for.
_CONTENT = (
    *("value", "items", "fields", "attributes", "message", "args", "cause", "status", "content"),
    *("request", "url"),
)


def texts_in(snapshots: Iterable[Json]) -> Iterator[str]:
    """Each text, key and whole number, once. Bytes count if they are UTF-8."""
    # A history that many calls share is one object. Each is kept, so that its id stays its own.
    stack, seen, texts = [*snapshots][::-1], dict[int, Json](), set[str]()
    while stack:
        item = stack.pop()
        if isinstance(item, list | dict):
            if id(item) not in seen:
                seen[id(item)] = item
                stack += reversed(_members(item))
        elif type(item) in (str, int) and (text := str(item)) not in texts:
            texts.add(text)
            yield text
            stack += _unescaped(text)


def _members(data: list[Json] | dict[str, Json]) -> list[Json]:
    match data:
        case list():
            return data
        case {"$": "bytes" | "bytearray" | "str", "base64": str(encoded)}:
            with suppress(ValueError):
                return [base64.b64decode(encoded).decode(errors="surrogatepass")]
            return []
        case {"$": _}:
            return [data[field] for field in _CONTENT if field in data]
    return [part for pair in data.items() for part in pair]


def _unescaped(text: str) -> list[Json]:
    """JSON in a text, such as a response's body, may spell its words with escapes."""
    if text.startswith(("{", "[")) and "\\" in text:
        with suppress(ValueError, RecursionError):
            return [json.loads(text)]
    return []
