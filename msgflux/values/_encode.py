"""Takes a redacted snapshot of a value, as JSON data. docs/reference/tape-files.md has them."""

import datetime as dt
from collections.abc import Callable
from typing import Any

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import computed_data
from msgflux.basics.internal import Json
from msgflux.values._builtins import BASES, base_of, encode_builtin, encode_subclass
from msgflux.values._classes import loaded
from msgflux.values._exceptions import encode_exception
from msgflux.values._http import encode_http
from msgflux.values._moments import MOMENTS, encode_moment
from msgflux.values._objects import encode_object
from msgflux.values._redact import Policy
from msgflux.values._rows import encode_row
from msgflux.values._secrets import Secret
from msgflux.values._standins import Missing, Record
from msgflux.values._textual import encode_textual
from msgflux.values._writer import HIDDEN, Writer, to_base64


def encode(
    value: object,
    policy: Policy,
    classes: dict[str, type] | None = None,
    *,
    key: object = None,
    unstored: Callable[[Missing], None] | None = None,
) -> Any:
    """Never raises. `key` is the value's name. The classes that it meets are added to `classes`."""
    return Encoder(policy, {} if classes is None else classes).snapshot(key, value, unstored)


class Encoder(Writer):
    def other(self, value: Any, kind: type) -> Json:
        if kind in BASES:
            return encode_builtin(self, value, kind)
        if issubclass(kind, Tensor | np.ndarray | np.generic):
            return self._numeric(value, kind)
        if kind is Missing:
            return self.missing(value, value.reason)
        if kind is Record:
            return {"$": "object", "type": value.type, "fields": self.fields(value.fields.items())}
        if kind is Secret or issubclass(kind, _secret_types()):
            if self.policy.keeps_secrets and kind in _secret_types()[:2]:
                return {"$": "secret", "value": self.value(value.get_secret_value())}
            return HIDDEN
        if issubclass(kind, BaseException):
            return encode_exception(self, value)
        if data := encode_object(self, value, kind):
            return data
        if base := base_of(kind):
            return encode_subclass(self, value, kind, base)
        return (
            self._standard(value, kind)
            or encode_textual(self, value, kind)
            or encode_http(self, value, kind)
            or self.missing(value, "tapes do not store this type")
        )

    def _standard(self, value: Any, kind: type) -> Json:
        if kind in MOMENTS.values():
            return encode_moment(value)
        if kind is dt.timedelta:
            return {"$": "timedelta", "value": [value.days, value.seconds, value.microseconds]}
        if kind is range:
            return {"$": "range", "items": self.each([value.start, value.stop, value.step], list)}
        if kind is loaded("sqlite3", "Row"):
            return encode_row(self, value)
        return None

    def _numeric(self, value: Any, kind: type) -> Json:
        tag = "array" if issubclass(kind, np.ndarray) else "scalar"
        if issubclass(kind, Tensor):
            tag, computed = "tensor", computed_data(value)
            if computed is None:
                return self.missing(value, "not computed yet")
            value = computed
        elif issubclass(kind, loaded("numpy.ma", "MaskedArray")):
            return self.missing(value, "tapes do not store masks")
        return self.array(np.asarray(value), tag)

    def array(self, array: np.ndarray[Any, Any], tag: str) -> Json:
        if array.dtype.kind in "OUST":  # text must pass the redactor
            self.spend(items=array.size)
            items = [self.value(item) for item in array.ravel().tolist()]
            dtype = array.dtype.kind
            return {"$": tag, "dtype": dtype, "shape": list(array.shape), "items": items}
        if array.dtype.kind not in "biufcmM":
            return self.missing(array, f"tapes do not store dtype {array.dtype}")
        self.spend(size=array.nbytes)
        data: dict[str, Json] = {"$": tag, "dtype": array.dtype.str, "shape": list(array.shape)}
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            # The layout decides the order of sums, and so the last bits of a replay.
            return {**data, "order": "F", "base64": to_base64(array.tobytes("F"))}
        return {**data, "base64": to_base64(array.tobytes())}


def _secret_types() -> tuple[Any, ...]:
    return tuple(loaded("pydantic.types", name) for name in ("SecretStr", "SecretBytes", "Secret"))
