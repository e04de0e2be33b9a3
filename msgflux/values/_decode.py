"""Rebuilds values from snapshots. The data never chooses what is imported or run."""

import base64
import dataclasses
import datetime as dt
import enum
import importlib
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from msgflux.autodiff.internal import wrap
from msgflux.basics.internal import message_of
from msgflux.errors import MsgfluxError, TapeError
from msgflux.values._encode import TEXTUAL, class_name, stable_name
from msgflux.values._redact import REDACTED
from msgflux.values._standins import Missing, Record

_Data = Mapping[str, Any]


class Decoder:
    """Rebuilds typed values from the given classes, and gives a `Record` for any other."""

    def __init__(self, classes: Mapping[str, type]) -> None:
        self._classes = classes

    def __call__(self, data: Any) -> Any:
        try:
            return self._value(data)
        except MsgfluxError:
            raise
        except Exception as error:
            raise TapeError(
                f"A value on the tape is damaged ({type(error).__name__}: {error}). "
                "Copy the file again from where it was recorded."
            ) from error

    def _value(self, data: Any) -> Any:
        if type(data) is list:
            return [self._value(item) for item in data]
        if type(data) is not dict:
            return data
        if "$" not in data:
            return self._fields(data)
        match tag := data["$"]:
            case "redacted":
                return self._value(data.get("value", REDACTED))
            case "object":
                return self._object(data)
            case "array" | "scalar" | "tensor":
                return self._array(data)
            case "exception":
                return self._exception(data)
            case "headers" | "request" | "response":
                return self._http(data)
        if tag in _CONTAINERS:
            return _CONTAINERS[tag](self._value(data["items"]))
        if tag in TEXTUAL:
            module, name = TEXTUAL[tag]
            return getattr(importlib.import_module(module), name)(self._value(data["value"]))
        return _SCALARS[tag](data)

    def _fields(self, data: _Data) -> dict[str, Any]:
        return {name: self._value(item) for name, item in data.items()}

    def _unknown(self, name: str, fields: dict[str, Any]) -> Any:
        return Record(name, fields)

    def _class(self, name: str) -> type | None:
        return self._classes.get(name)

    def _object(self, data: _Data) -> Any:
        name = stable_name(str(data["type"]))
        cls: Any = self._class(name)
        fields = self._fields(data["fields"])
        if cls is None:
            return self._unknown(name, fields)
        if issubclass(cls, enum.Enum):
            member = cls.__members__.get(fields["name"])
            return cls(fields["value"]) if member is None else member
        if issubclass(cls, tuple):
            return cls._make(fields[field] for field in cls._fields)
        # Without validators and __post_init__: they have already had their say.
        if dataclasses.is_dataclass(cls):
            instance: Any = object.__new__(cls)  # type: ignore[arg-type]
            for field in dataclasses.fields(cls):
                if field.name in fields:
                    object.__setattr__(instance, field.name, fields[field.name])
                elif field.default_factory is not dataclasses.MISSING:
                    object.__setattr__(instance, field.name, field.default_factory())
            return instance
        given = fields.keys() - set(data.get("unset", ()))
        if cls.__pydantic_root_model__:
            return cls.model_construct(fields["root"], given)
        return cls.model_construct(given, **fields)

    def _array(self, data: _Data) -> Any:
        dtype = np.dtype(str(data["dtype"]))
        if "items" in data:
            items = self._value(data["items"])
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

    def _exception(self, data: _Data) -> BaseException:
        names, message = list(map(stable_name, data["types"])), self._value(data["message"])
        args, attributes = self._value(data["args"]), self._fields(data["attributes"])
        known = {**_exception_classes(), **self._classes}
        for name in names:
            cls: Any = known.get(name)
            if not (isinstance(cls, type) and issubclass(cls, BaseException)):
                continue
            try:
                if name != names[0]:  # not imported here: stand in for it, below its nearest base
                    cls = _stand_in(names[0], cls, message)
                return _revive(cls, args, attributes, message)
            except Exception:
                continue  # some classes can only be made by their own library
        return Exception(message)

    def _http(self, data: _Data) -> Any:
        import httpx  # late, so that importing msgflux does not load it

        if data["$"] == "headers":
            return httpx.Headers([tuple(pair) for pair in data["items"]], encoding="utf-8")
        if data["$"] == "request":
            url = self._value(data["url"]).replace(f":{REDACTED}@", "@")
            return httpx.Request(data["method"], url)
        # The body is stored decoded, so its headers must not be there to ask for that again.
        response = httpx.Response(
            int(data["status"]),
            content=self._value(data["content"]),
            request=self._value(data["request"]),
        )
        response.headers = self._http({"$": "headers", "items": data["headers"]})
        return response


def _binary(data: _Data) -> bytes:
    return base64.b64decode(data["base64"], validate=True)


def _moment(kind: Any) -> Callable[[_Data], Any]:
    def decode(data: _Data) -> Any:
        moment = kind.fromisoformat(data["value"])
        if kind is dt.datetime and "zone" in data:
            try:
                return moment.astimezone(zoneinfo.ZoneInfo(data["zone"]))
            except zoneinfo.ZoneInfoNotFoundError:
                pass  # the offset still gives the same instant
        return moment

    return decode


def _exception_classes() -> dict[str, type]:
    """Every exception class that has been imported."""
    found: dict[str, type] = {}
    stack: list[type] = [BaseException]
    while stack:
        cls = stack.pop()
        if "_stands_in" not in vars(cls):
            found[class_name(cls)] = cls
            stack += type.__subclasses__(cls)
    return found


def _stand_in(name: str, base: type, message: str) -> type:
    module, _, qualified = name.partition(":")
    body = {"__module__": module, "__qualname__": qualified, "_stands_in": True}
    return type(qualified.rpartition(".")[2], (base,), {**body, "__str__": lambda self: message})


def _revive(cls: Any, args: list[Any], attributes: dict[str, Any], message: str) -> BaseException:
    # Only the built-in part is initialised. A class's own __init__ takes arguments of its own.
    builtin = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    error: BaseException = builtin.__new__(cls, *args)
    builtin.__init__(error, *args)
    vars(error).update(attributes)
    if isinstance(error, OSError) and "filename" in attributes:
        error.filename = vars(error).pop("filename")
    if message_of(error) == "<str() failed>" != message:
        raise TypeError("it lacks state that was not recorded")
    return error


_CONTAINERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "range": lambda items: range(*items),
}
_SCALARS: dict[str, Callable[[_Data], Any]] = {
    "missing": lambda data: Missing(str(data["type"]), str(data["reason"])),
    "float": lambda data: float(data["value"]),
    "int": lambda data: int(data["value"], 16),
    "str": lambda data: _binary(data).decode("utf-8", "surrogatepass"),
    "bytes": _binary,
    "bytearray": lambda data: bytearray(_binary(data)),
    "datetime": _moment(dt.datetime),
    "date": _moment(dt.date),
    "time": _moment(dt.time),
    "timedelta": lambda data: dt.timedelta(*data["value"]),
}
