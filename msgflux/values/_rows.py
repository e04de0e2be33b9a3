"""Rows of sqlite3, in and out of snapshots."""

import contextlib
import functools
from typing import Any

from msgflux.basics.internal import Json
from msgflux.values._reader import Reader, Tagged
from msgflux.values._writer import Writer


def encode_row(writer: Writer, row: Any) -> Json:
    writer.spend(items=len(row))
    columns = zip(row.keys(), row, strict=True)
    return {"$": "row", "items": [[writer.text(k), writer.under(k, v)] for k, v in columns]}


def decode_row(reader: Reader, data: Tagged) -> object:
    import sqlite3  # late, so that importing msgflux does not load it

    names, values = zip(*reader.value(data["items"]), strict=True)
    return sqlite3.Row(_cursor(names), values)


@functools.lru_cache(maxsize=64)
def _cursor(names: tuple[str, ...]) -> Any:
    """A row takes its columns' names from a cursor, which takes them only from a query."""
    import sqlite3  # late, as above

    quoted = ('"' + name.replace('"', '""') + '"' for name in names)  # so a name is never SQL
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        return connection.execute("SELECT " + ", ".join(f"NULL AS {name}" for name in quoted))
