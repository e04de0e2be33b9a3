"""Rebuilds values from snapshots. The data never chooses what is imported or run."""

import base64
import datetime as dt
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from msgflux.autodiff.internal import wrap
from msgflux.errors import MsgfluxError, TapeError
from msgflux.values._builtins import decode_subclass
from msgflux.values._classes import class_name, imported_class
from msgflux.values._exceptions import decode_exception
from msgflux.values._http import decode_http
from msgflux.values._moments import MOMENTS, decode_moment
from msgflux.values._objects import decode_object
from msgflux.values._reader import Tagged
from msgflux.values._redact import REDACTED
from msgflux.values._rows import decode_row
from msgflux.values._standins import Missing
from msgflux.values._textual import TEXTUAL, decode_textual

_COLLECTIONS = {class_name(cls): cls for cls in (Counter, OrderedDict, defaultdict)}


class Decoder:
    """Rebuilds typed values from the given classes, and gives a stand-in for any other.

    The stand-in is a `Record`, or the built-in value under a subclass. A decoder that must be
    exact raises from `on_unknown` and `on_inexact`.
    """

    def __init__(self, classes: Mapping[str, type]) -> None:
        self._classes = classes

    def __call__(self, data: Any) -> Any:
        try:
            return self.value(data)
        except MsgfluxError:
            raise
        except Exception as error:
            raise TapeError(
                f"A value on the tape is damaged ({type(error).__name__}: {error}). "
                "Copy the file again from where it was recorded."
            ) from error

    def lenient(self, snapshot: Any) -> Any:
        """The value, with a stand-in for whatever cannot be rebuilt."""
        return self(snapshot)

    def find_class(self, name: str) -> type | None:
        return self._classes.get(name)

    def find_imported(self, name: str, base: type) -> type | None:
        """The subclass of `base` with this name. An error's class need not have been given."""
        given = self._classes.get(name) or _COLLECTIONS.get(name)
        if given is not None and issubclass(given, base):
            return given
        return imported_class(name, base) if base is BaseException else None

    def on_unknown(self, name: str) -> None:
        """Called before a stand-in is given for an instance of a class that was not found."""

    def on_inexact(self, name: str, why: str) -> None:
        """Called before a stand-in is given for an instance that its class cannot be made into."""

    def report_redacted_read(self) -> None:
        """Called whenever code reads a redacted header that this has decoded."""

    def value(self, data: Any) -> Any:
        if type(data) is list:
            return [self.value(item) for item in data]
        if type(data) is not dict:
            return data
        if "$" not in data:
            return self.fields(data)
        match tag := data["$"]:
            case "redacted":
                return self.value(data.get("value", REDACTED))
            case "secret":
                return _secret(self.value(data["value"]))
            case "object":
                return decode_object(self, data)
            case "subclass":
                return decode_subclass(self, data)
            case "deque":
                return deque(self.value(data["items"]), data["maxlen"])
            case "row":
                return decode_row(self, data)
            case "array" | "scalar" | "tensor":
                return self._array(data)
            case "exception":
                return decode_exception(self, data)
            case "headers" | "request" | "response" | "url":
                return decode_http(self, data)
        if tag in _CONTAINERS:
            return _CONTAINERS[tag](self.value(data["items"]))
        if tag in TEXTUAL:
            return decode_textual(self, data)
        return _SCALARS[tag](data)

    def fields(self, data: Tagged) -> dict[str, Any]:
        return {name: self.value(item) for name, item in data.items()}

    def _array(self, data: Tagged) -> Any:
        dtype = np.dtype(str(data["dtype"]))
        if "items" in data:
            items = self.value(data["items"])
            array = np.fromiter(items, object, len(items))
            array = array if dtype.kind == "O" else array.astype(dtype.kind)
        elif dtype.kind in "biufcmM":
            array = np.frombuffer(_binary(data), dtype).copy()
        else:
            raise ValueError(f"dtype {dtype} is never stored")
        array = array.reshape(data["shape"], order=data.get("order", "C"))
        if data["$"] == "scalar":
            return array[()]
        return array if data["$"] == "array" else wrap(array, None)


class InertDecoder(Decoder):
    """Uses only Python's own classes, so no method that a file names can run on its data."""

    def __init__(self) -> None:
        super().__init__({})

    def find_imported(self, name: str, base: type) -> type | None:
        own = name.startswith("builtins:") or name in _COLLECTIONS
        return super().find_imported(name, base) if own else None


def _secret(held: Any) -> object:
    from pydantic import SecretBytes, SecretStr  # late, since it is slow to import

    return SecretBytes(held) if isinstance(held, bytes) else SecretStr(held)


def _binary(data: Tagged) -> bytes:
    return base64.b64decode(data["base64"], validate=True)


_CONTAINERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "range": lambda items: range(*items),
}
_SCALARS: dict[str, Callable[[Tagged], Any]] = {
    "missing": lambda data: Missing(str(data["type"]), str(data["reason"])),
    "float": lambda data: float(data["value"]),
    "int": lambda data: int(data["value"], 16),
    "str": lambda data: _binary(data).decode("utf-8", "surrogatepass"),
    "bytes": _binary,
    "bytearray": lambda data: bytearray(_binary(data)),
    **dict.fromkeys(MOMENTS, decode_moment),
    "timedelta": lambda data: dt.timedelta(*data["value"]),
}
