"""Takes a redacted snapshot of a value, as JSON data. docs/reference/tape-files.md has them."""

import base64
import dataclasses
import datetime as dt
import enum
import math
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import computed_data
from msgflux.basics.internal import message_of
from msgflux.values._redact import REDACTED, Policy
from msgflux.values._secrets import Secret
from msgflux.values._standins import Missing, Record

MAX_BYTES = 16 * 2**20
MAX_ITEMS = 500_000
MAX_DEPTH = 64

_SURROGATE = re.compile("[\ud800-\udfff]")
_OUR_FILE = re.compile(r"^msgflux\.[\w.]+:")
_HIDDEN = {"$": "redacted"}

# Classes that their text says everything about, by tag: the module that has each, and its name.
TEXTUAL = {
    "decimal": ("decimal", "Decimal"),
    "uuid": ("uuid", "UUID"),
    "path": ("pathlib", "Path"),
    "url": ("httpx", "URL"),
    "pydantic_url": ("pydantic", "AnyUrl"),
}


class _TooLarge(Exception):
    pass


def class_name(cls: type) -> str:
    return stable_name(f"{cls.__module__}:{cls.__qualname__}")


def stable_name(name: str) -> str:
    """A class's name on a tape. Ours leave out their file, which may move between releases."""
    return _OUR_FILE.sub("msgflux:", name)


def _loaded(module: str, name: str) -> Any:
    """A class, if its module has been imported. If not, no value can be of that class."""
    return getattr(sys.modules.get(module), name, ())


def missing(value: object, reason: str) -> dict[str, Any]:
    return {"$": "missing", "type": type(value).__name__, "reason": reason}


def encode(
    value: Any, policy: Policy, classes: dict[str, type] | None = None, *, key: object = None
) -> Any:
    """Never raises. The classes that it meets are added to `classes`; `key` is the value's name."""
    try:
        return _Encoder(policy, {} if classes is None else classes).under(key, value)
    except _TooLarge as limit:
        return missing(value, str(limit))
    except Exception as error:  # such as a dict that another thread is changing
        return missing(value, f"reading it raised {type(error).__name__}")


class _Encoder:
    def __init__(self, policy: Policy, classes: dict[str, type]) -> None:
        self._policy = policy
        self._classes = classes
        self._bytes = self._items = 0
        self._within: set[int] = set()

    def under(self, key: object, value: Any) -> Any:
        hidden = value is not None and self._policy.hides(key)
        return _HIDDEN if hidden else self.value(value)

    def value(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind is bool:
            return value
        if kind is str:
            return self._text(value)
        if kind is float:
            return value if math.isfinite(value) else {"$": "float", "value": repr(value)}
        if kind is int:
            if abs(value) <= 2**53:
                return value
            self._spend(size=value.bit_length() // 4)
            return {"$": "int", "value": hex(value)}
        if id(value) in self._within:
            return missing(value, "it contains itself")
        if len(self._within) >= MAX_DEPTH:
            return missing(value, f"nested more than {MAX_DEPTH} deep")
        self._within.add(id(value))
        try:
            return self._typed(value, kind) or self._builtin(value, kind)
        finally:
            self._within.discard(id(value))

    def _spend(self, *, size: int = 0, items: int = 0) -> None:
        self._bytes += size
        self._items += items
        if self._bytes > MAX_BYTES:
            raise _TooLarge(f"larger than {MAX_BYTES // 2**20} MiB")
        if self._items > MAX_ITEMS:
            raise _TooLarge(f"more than {MAX_ITEMS:,} items")

    def _text(self, text: str) -> Any:
        self._spend(size=len(text))
        clean = self._policy.scrub(text)
        data: Any = clean
        if not clean.isascii() and _SURROGATE.search(clean):  # JSON would join two of them
            data = {"$": "str", "base64": _base64(clean.encode("utf-8", "surrogatepass"))}
        return data if clean == text else {"$": "redacted", "value": data}

    def _binary(self, data: bytes, tag: str = "bytes") -> Any:
        self._spend(size=len(data))
        try:
            clean = self._policy.scrub(data.decode()).encode()
        except UnicodeError:
            clean = data
        encoded = {"$": tag, "base64": _base64(clean)}
        return encoded if clean == data else {"$": "redacted", "value": encoded}

    def _each(self, values: Any, base: Any) -> list[Any]:
        """The members of a container, read as its built-in base so that no subclass's code runs."""
        self._spend(items=base.__len__(values))
        members = list(base.__iter__(values))
        if len(members) == 2 and base in (tuple, list) and _is_header(members[0]):
            return [self.value(members[0]), self.under(*members)]
        return [self.value(member) for member in members]

    def _fields(self, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        fields = list(pairs)
        self._spend(items=len(fields))
        return {name: self.under(name, value) for name, value in fields}

    def _mapping(self, mapping: dict[Any, Any]) -> Any:
        self._spend(items=dict.__len__(mapping))
        pairs = [[self.value(k), self.under(k, v)] for k, v in list(dict.items(mapping))]
        if all(type(key) is str and key != "$" for key, _ in pairs):
            return dict(pairs)
        return {"$": "dict", "items": pairs}

    def _builtin(self, value: Any, kind: type) -> Any:
        if issubclass(kind, dict):
            return self._mapping(value)
        if issubclass(kind, list):
            return self._each(value, list)
        if issubclass(kind, tuple):
            return {"$": "tuple", "items": self._each(value, tuple)}
        for base in (set, frozenset):
            if issubclass(kind, base):  # sorted, so that equal sets give equal data
                return {"$": base.__name__, "items": sorted(self._each(value, base), key=repr)}
        if issubclass(kind, Tensor | np.ndarray | np.generic):
            return self._array(value, kind)
        if issubclass(kind, bytes | bytearray):
            return self._binary(bytes(value), "bytes" if issubclass(kind, bytes) else "bytearray")
        if issubclass(kind, str):
            return self._text(str.__str__(value))
        if kind in (dt.datetime, dt.date, dt.time):
            moment = {"$": kind.__name__, "value": value.isoformat()}
            zone = getattr(getattr(value, "tzinfo", None), "key", None)
            return {**moment, "zone": zone} if zone else moment
        if kind is dt.timedelta:
            return {"$": "timedelta", "value": [value.days, value.seconds, value.microseconds]}
        if kind is range:
            return {"$": "range", "items": self._each([value.start, value.stop, value.step], list)}
        for tag, (module, name) in TEXTUAL.items():
            if issubclass(kind, _loaded(module, name)):
                return {"$": tag, "value": self._text(str(value))}
        return missing(value, "tapes do not store this type")

    def _array(self, value: Any, kind: type) -> Any:
        tag = "array" if issubclass(kind, np.ndarray) else "scalar"
        if issubclass(kind, Tensor):
            tag, computed = "tensor", computed_data(value)
            if computed is None:
                return missing(value, "not computed yet")
            value = computed
        elif issubclass(kind, _loaded("numpy.ma", "MaskedArray")):
            return missing(value, "tapes do not store masks")
        array = np.asarray(value)
        if array.dtype.kind in "OUST":  # text must pass the redactor
            self._spend(items=array.size)
            items = [self.value(item) for item in array.ravel().tolist()]
            dtype = array.dtype.kind
            return {"$": tag, "dtype": dtype, "shape": list(array.shape), "items": items}
        if array.dtype.kind not in "biufcmM":
            return missing(value, f"tapes do not store dtype {array.dtype}")
        self._spend(size=array.nbytes)
        data = {"$": tag, "dtype": array.dtype.str, "shape": list(array.shape)}
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            # The layout decides the order of sums, and so the last bits of a replay.
            return {**data, "order": "F", "base64": _base64(array.tobytes("F"))}
        return {**data, "base64": _base64(array.tobytes())}

    def _typed(self, value: Any, kind: type) -> dict[str, Any] | None:
        if kind is dict or kind is list or kind is tuple:
            return None
        if kind is Missing:
            return {"$": "missing", "type": value.type, "reason": value.reason}
        if kind is Record:
            return {"$": "object", "type": value.type, "fields": self._fields(value.fields.items())}
        if kind is Secret or issubclass(kind, _secret_types()):
            return _HIDDEN
        if issubclass(kind, BaseException):
            return self._exception(value, kind)
        if issubclass(kind, enum.Enum):
            return self._object(kind, {"name": value.name, "value": value.value})
        if issubclass(kind, _loaded("pydantic.main", "BaseModel")):
            return self._model(value, kind)
        if dataclasses.is_dataclass(kind):
            names = (field.name for field in dataclasses.fields(kind))
            return self._object(kind, {n: getattr(value, n) for n in names if hasattr(value, n)})
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return self._object(kind, dict(zip(kind._fields, value, strict=True)))
        return self._http(value, kind)

    def _object(self, kind: type, fields: Mapping[str, Any]) -> dict[str, Any]:
        self._classes[class_name(kind)] = kind
        return {"$": "object", "type": class_name(kind), "fields": self._fields(fields.items())}

    def _model(self, model: Any, kind: Any) -> dict[str, Any]:
        fields = {name: value for name, value in vars(model).items() if name in kind.model_fields}
        unset = sorted(fields.keys() - model.model_fields_set)
        # The names of extra fields come from data, as a dict's keys do.
        extra = {self._policy.scrub(k): v for k, v in (model.model_extra or {}).items()}
        data = self._object(kind, {**fields, **extra})
        return {**data, "unset": unset} if unset else data

    def _exception(self, error: BaseException, kind: type) -> dict[str, Any]:
        self._classes[class_name(kind)] = kind
        attributes = dict(vars(error))
        if isinstance(error, OSError) and error.filename is not None:
            attributes["filename"] = error.filename
        return {
            "$": "exception",
            "types": [class_name(base) for base in kind.__mro__ if issubclass(base, BaseException)],
            "message": self._text(message_of(error)),
            "args": self._each(list(error.args), list),
            "attributes": self._fields(attributes.items()),
        }

    def _http(self, value: Any, kind: type) -> dict[str, Any] | None:
        if issubclass(kind, _loaded("httpx", "Headers")):
            return {"$": "headers", "items": self._headers(value)}
        if issubclass(kind, _loaded("httpx", "Request")):
            return {"$": "request", "method": value.method, "url": self._text(str(value.url))}
        if not issubclass(kind, _loaded("httpx", "Response")):
            return None
        try:
            content = value.content
        except RuntimeError:
            return missing(value, "its body had not been read")
        try:
            request = value.request
        except RuntimeError:  # made by hand, without one
            request = None
        return {
            "$": "response",
            "status": value.status_code,
            "headers": self._headers(value.headers),
            "content": self._binary(content),
            "request": self.value(request),
        }

    def _headers(self, headers: Any) -> list[list[str]]:
        scrub, hides = self._policy.scrub, self._policy.hides
        return [
            [key, REDACTED if hides(key) else scrub(text)] for key, text in headers.multi_items()
        ]


def _is_header(name: object) -> bool:
    """Whether a pair that begins with this may be a header's name and value.

    Other secret keys are too common as words to condemn whatever follows them in a list.
    """
    text = name.decode("latin-1") if type(name) is bytes else name
    return (
        type(text) is str
        and len(text) < 64
        and ("-" in text or "_" in text or text.lower() in ("authorization", "cookie"))
    )


def _secret_types() -> tuple[Any, ...]:
    return tuple(_loaded("pydantic.types", name) for name in ("SecretStr", "SecretBytes", "Secret"))


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")
