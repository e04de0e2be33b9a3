"""How the viewer lays out one level of a snapshot. It reads the data, and rebuilds no class."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from msgflux.basics.internal import Json
from msgflux.values.internal import REDACTED, describe
from msgflux.views._nodes import Kind

_BRACKETS = {"list": "[]", "tuple": "()", "dict": "{}", "set": "set()"}
_KEY = 200  # characters of a dict's key that is not text
_MAX_CAUSES = 20


class Part(NamedTuple):
    """A node that is yet to be made: its members are snapshots or further parts.

    Attributes:
        keys: The name of each member, if they have names.
    """

    kind: Kind
    label: str = ""
    note: str = ""
    members: Sequence["Shown"] = ()
    keys: Sequence[str] = ()
    text: str = ""


Shown: TypeAlias = "Json | Part"


def named(label: str, pairs: Iterable[tuple[str, Shown]], note: str = "") -> Part:
    """A group whose members have names."""
    listed = list(pairs)
    return Part("group", label, note, [one for _, one in listed], [key for key, _ in listed])


def part_of(snapshot: Any) -> Shown:
    """A container's layout, the snapshot inside a wrapper, or else this same snapshot."""
    match snapshot:
        case list():
            return _sequence("list", snapshot)
        case {"$": "tuple" | "set" | "frozenset" | "deque" as kind, "items": list(items)}:
            return _sequence(kind, items)
        case {"$": "dict" | "row" | "headers" as kind, "items": list(pairs)}:
            return _mapping(kind, [(_key(key), value) for key, value in pairs])
        case {"$": "object", "type": str(name), "fields": dict(fields)}:
            return _object(short_name(name), fields | snapshot.get("attributes", {}))
        case {"$": "subclass", "type": str(name), "value": value}:
            inner = part_of(value)
            return inner._replace(label=short_name(name)) if isinstance(inner, Part) else inner
        case {"$": "redacted"}:
            left: Shown = snapshot.get("value", Part("code", text=REDACTED))
            return left
        case {"$": "str", "base64": str(encoded)}:
            return base64.b64decode(encoded, validate=True).decode(errors="surrogatepass")
        case {"$": "bytes" | "bytearray" as kind, "base64": str(encoded)}:
            return _binary(kind, base64.b64decode(encoded, validate=True))
        case {"$": "exception"}:
            return _exception(snapshot)
        case {"$": "response"}:
            return _response(snapshot)
        case {"$": "request", "method": str(method), "url": url}:
            return Part("code", text=f"{method} {plain(url)}")
        case dict() if "$" not in snapshot:
            return _mapping("dict", list(snapshot.items()))
    return snapshot


def plain(snapshot: Any) -> Any:
    """What a snapshot holds, as JSON would: a tuple as a list, and an object as its fields."""
    match snapshot:
        case {"$": "redacted" | "subclass"}:
            return plain(snapshot.get("value", REDACTED))
        case {"$": "tuple" | "deque", "items": inner} | {"$": "object", "fields": inner}:
            return inner
    return snapshot


def short_name(name: str) -> str:
    return name.rpartition(":")[2].rpartition(".")[2]


def response_in(error: Json) -> Json:
    """The HTTP response that an error holds, or that the nearest error behind it does."""
    held = (value for one in _chain(error) for value in one["attributes"].values())
    return next((one for one in held if isinstance(one, dict) and one.get("$") == "response"), None)


def _chain(error: Any) -> Iterator[dict[str, Any]]:
    for _ in range(_MAX_CAUSES):
        if not isinstance(error, dict) or not isinstance(error.get("attributes"), dict):
            return
        yield error
        error = error.get("cause") or error.get("context")


def _sequence(kind: str, items: list[Json]) -> Part:
    if not items:
        return Part("code", text=_BRACKETS.get(kind, f"{kind}()"))
    if kind in ("list", "tuple") and {int, float}.issuperset(map(type, items)):
        return Part("code", text=repr(items if kind == "list" else tuple(items)))
    return Part("group", f"{kind}[{len(items):,}]", members=items)


def _mapping(kind: str, pairs: Sequence[tuple[str, Json]]) -> Part:
    return named(kind, pairs) if pairs else Part("code", text="{}")


def _key(key: Json) -> str:
    return key if isinstance(key, str) else describe(key, _KEY)


def _object(label: str, fields: dict[str, Json]) -> Part:
    name = fields.get("name")  # which tells a list of tools apart while they are closed
    return named(label, fields.items(), name if isinstance(name, str) and len(name) < 60 else "")


def _binary(kind: str, data: bytes) -> Part:
    try:
        return Part("text", kind, text=data.decode())
    except UnicodeError:
        return Part("code", kind, text=repr(data))


def _exception(error: dict[str, Any]) -> Part:
    args = [] if error["args"] in ([], [error["message"]]) else error["args"]
    said = {"message": error["message"], "args": args}
    behind = {name: error.get(name) for name in ("validation", "cause", "context")}
    fields = said | error["attributes"] | behind
    kept = [(name, value) for name, value in fields.items() if value not in (None, [])]
    return named(short_name(error["types"][0]), kept)


def _response(response: dict[str, Any]) -> Part:
    body = part_of(plain(response["content"]))
    fields: dict[str, Shown] = {
        "request": response["request"],
        "body": body.text if isinstance(body, Part) and body.kind == "text" else body,
        "headers": {"$": "headers", "items": response["headers"]},
        "redirects": response.get("history"),
    }
    status = f"{response['status']} {response.get('reason_phrase', '')}".strip()
    return named("Response", (pair for pair in fields.items() if pair[1] is not None), status)
