"""Values that their text says everything about, in and out of snapshots."""

import importlib
from pathlib import Path
from typing import Any

from msgflux.basics.internal import Json
from msgflux.values._classes import loaded
from msgflux.values._reader import Reader, Tagged
from msgflux.values._writer import Writer

# By tag: the module that has each class, and its name.
TEXTUAL = {
    "decimal": ("decimal", "Decimal"),
    "uuid": ("uuid", "UUID"),
    "path": ("pathlib", "Path"),
    "pydantic_url": ("pydantic", "AnyUrl"),
}
_LOCAL_PATH = type(Path())  # not named, so that a tape from Windows replays on Linux


def encode_textual(writer: Writer, value: object, kind: type) -> Json:
    """`None` for a value of any other kind."""
    for tag, (module, name) in TEXTUAL.items():
        if issubclass(kind, base := loaded(module, name)):
            data = {"$": tag, "value": writer.text(str(value))}
            return data if kind in (base, _LOCAL_PATH) else {**data, "type": writer.name_of(kind)}
    return None


def decode_textual(reader: Reader, data: Tagged) -> object:
    module, name = TEXTUAL[data["$"]]
    base, text = getattr(importlib.import_module(module), name), reader.value(data["value"])
    if "type" in data:  # a subclass, such as pydantic's HttpUrl
        cls: Any = reader.find_imported(data["type"], base)
        if cls is None:
            reader.on_unknown(data["type"])
        else:
            try:
                return cls(text)
            except Exception:
                reader.on_inexact(data["type"], "it cannot be made from its text")
    return base(text)
