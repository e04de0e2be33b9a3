"""A snapshot as the JSON that a person would write."""

import base64
from typing import Any

from msgflux.values._redact import REDACTED


def readable(data: Any) -> Any:
    """A snapshot without the tags that only serve to rebuild it."""
    if type(data) is list:
        return [readable(item) for item in data]
    if type(data) is not dict:
        return data
    match data.get("$"):
        case None:
            return {key: readable(item) for key, item in data.items()}
        case "redacted":
            return readable(data.get("value", REDACTED))
        case "missing":
            return f"<{data['type']}: {data['reason']}>"
        case "int":
            number = int(data["value"], 16)
            return number if abs(number) < 2**63 else data["value"]
        case "str":
            return base64.b64decode(data["base64"]).decode(errors="backslashreplace")
        case "object":
            return {name: readable(item) for name, item in data["fields"].items()}
        case "dict":
            return {str(readable(key)): readable(item) for key, item in data["items"]}
        case "exception":
            return f"{data['types'][0].rpartition(':')[2]}: {readable(data['message'])}"
    for field in ("value", "items"):
        if field in data:
            return readable(data[field])
    return {name: readable(item) for name, item in data.items() if name != "$"}
