"""One line of a tape file as JSON data, if it is within the limits."""

import json
import re
from typing import Any

from msgflux.errors import TapeError
from msgflux.values.internal import MAX_ITEMS, SHARED, Unpacker

MAX_LINE = 64 * 2**20
MAX_NESTING = 256
MAX_PARTS = 8 * MAX_ITEMS  # of one value; an item with a tag takes several commas and brackets

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{},]')
_HOLD_VALUES = {
    f'"{name}"'
    for name in ("values", "args", "kwargs", "events", "changed", "attributes", "metadata")
}


class NotJson(TapeError):
    pass


def parse(line: str, unpacker: Unpacker | None = None) -> Any:
    """`unpacker` reads the references among the line's `values`."""
    if has_too_many_items(line):
        raise TapeError(f"a value in it is far over the limit of {MAX_ITEMS:,} items.")
    too_deep = TapeError(f"it is nested deeper than the limit of {MAX_NESTING}.")
    values = None
    try:
        data = _json(line)
        if unpacker and type(data) is dict and "values" in data and f'"{SHARED}"' in line:
            values = unpacker.unpack(data.pop("values"))
    except RecursionError:
        raise too_deep from None
    if line.count("[") + line.count("{") > MAX_NESTING and _is_too_deep(data):
        raise too_deep
    if values is not None:
        if values.depth >= MAX_NESTING:
            raise too_deep
        if values.size > MAX_LINE:
            raise TapeError(f"its values come to more than the limit of {MAX_LINE >> 20} MiB.")
        data["values"] = values.value
    return data


def has_too_many_items(line: str) -> bool:
    """Told from the text, since parsing it could take thirty times its size in memory."""
    if len(line) <= MAX_PARTS or sum(map(line.count, ",[{")) <= MAX_PARTS:
        return False
    # The open containers that hold values of their own, and those inside one such value.
    holders, inside, values, parts, name = 0, 0, 0, 0, ""
    for match in _TOKEN.finditer(line):
        token = match[0]
        if token in "]}":
            holders, inside = holders - (not inside), max(0, inside - 1)
        elif token[0] == '"':
            name = token
        elif inside:
            parts, inside = parts + 1, inside + (token != ",")
        elif token == ",":
            values += 1
        elif not holders or (holders < 3 and name in _HOLD_VALUES):
            holders, name = holders + 1, ""
        else:
            parts, inside = 0, 1
        if parts > MAX_PARTS or values > MAX_ITEMS:
            return True
    return False


def _json(line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError as error:
        raise NotJson(f"it is not JSON ({error}). Copy the file again.") from None


def _is_too_deep(data: Any) -> bool:
    level: list[Any] = [[data]]
    for _ in range(MAX_NESTING + 1):
        members = (item.values() if type(item) is dict else item for item in level)
        level = [item for group in members for item in group if type(item) in (list, dict)]
    return bool(level)
