"""Recorded values as text for people to read."""

import enum
import itertools
import sys
from collections import deque
from typing import Any

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import data_of
from msgflux.basics.internal import shorten
from msgflux.errors import TapeError
from msgflux.values._builtins import BASES, base_of, base_value
from msgflux.values._classes import loaded
from msgflux.values._decode import InertDecoder
from msgflux.values._spec import Spec
from msgflux.values._standins import Record


def describe(snapshot: Any, limit: int) -> str:
    """A snapshot much as `repr` would show its value."""
    return text_of(_decoded(snapshot), limit)


def describe_whole(snapshot: Any) -> str:
    """The same with nothing left out, and an array as its rows alone."""
    value = _decoded(snapshot)
    value = data_of(value) if isinstance(value, Tensor) else value
    return _rows(value) if isinstance(value, np.ndarray) else text_of(value, sys.maxsize)


def _decoded(snapshot: Any) -> object:
    try:
        return InertDecoder()(snapshot)
    except TapeError:
        return _Verbatim("<damaged value>")


def _rows(array: np.ndarray[Any, Any], margin: str = " ") -> str:
    """NumPy's own printing is slow, and rounds."""
    if array.ndim > 1 and array.size:
        return "[" + f",\n{margin}".join(_rows(row, margin + " ") for row in array) + "]"
    if array.ndim == 1 and array.dtype.kind in "biufcmM":
        return "[" + ", ".join(map(str, array)) + "]"
    return text_of(array.tolist() if array.size else [], sys.maxsize)


def text_of(value: Any, limit: int) -> str:
    text = repr(_Pruner(limit).prune(value))
    return text if len(text) <= 2 * limit else f"{text[: 2 * limit]}…"


def fact(value: Any, limit: int = 200) -> str:
    """An attribute or an item of metadata. Text needs no quotes there."""
    return shorten(value, limit) if isinstance(value, str) else text_of(value, limit)


def outline(spec: Spec) -> str:
    return "None" if spec.type == "NoneType" else str(spec)


def spec_text(spec: Spec) -> str:
    """Unlike `outline`, this tells an array from a tensor."""
    return f"{spec.type} {spec}" if spec.dtype else outline(spec)


def _plain(value: Any) -> Any:
    """A row as a dict, and an instance of a subclass as the built-in value that it holds."""
    kind = type(value)
    if kind is loaded("sqlite3", "Row"):
        return dict(value)
    base = None if kind in BASES else base_of(kind)
    if base is None or issubclass(kind, bool | enum.Enum | np.generic) or hasattr(kind, "_fields"):
        return value
    return base_value(value, base)


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


class _Pruner:
    """Cuts a value down before it is formatted, and opens up those whose `repr` says little."""

    def __init__(self, characters: int) -> None:
        self._left = characters

    def prune(self, value: Any) -> Any:
        self._left -= 4
        if type(value) is _Verbatim:
            return value
        value = _plain(value)
        kind = type(value)
        if kind is str or kind is bytes:
            room = max(self._left, 40)
            self._left -= len(value)
            if len(value) <= room:
                return value
            return _Verbatim(f"{value[:room]!r}… ({len(value):,} long)")
        if kind is int and value.bit_length() > 2_000:  # `repr` refuses the largest
            return _Verbatim(f"<integer of {value.bit_length():,} bits>")
        if kind is dict:
            pairs = itertools.takewhile(lambda _: self._left > 0, value.items())
            kept = {_Verbatim(repr(self.prune(key))): self.prune(item) for key, item in pairs}
            if len(kept) < len(value):
                kept[_Verbatim("…")] = _Verbatim(f"{len(value) - len(kept):,} more")
            return kept
        if kind is list or kind is tuple or kind is deque:
            members = [self.prune(v) for v in itertools.takewhile(lambda _: self._left > 0, value)]
            if len(members) < len(value):
                members.append(_Verbatim(f"… {len(value) - len(members):,} more"))
            return kind(members)
        if kind is Record:
            return Record(value.type, {name: self.prune(v) for name, v in value.fields.items()})
        if kind in (loaded("httpx", "Response"), loaded("httpx2", "Response")):
            return _Verbatim(f"<Response {value.status_code} {self.prune(value.text)!r}>")
        try:
            with np.printoptions(threshold=64, linewidth=60):
                text = shorten(repr(value), max(self._left, 80))
        except ValueError:  # it holds an integer that is too long
            text = f"<{kind.__name__}>"
        self._left -= len(text)
        return _Verbatim(text)
