"""Recorded values as text of bounded length, for people to read."""

import enum
import itertools
import pprint
from collections import deque
from typing import Any

import numpy as np

from msgflux.basics.internal import shorten
from msgflux.errors import TapeError
from msgflux.values._builtins import BASES, base_of, base_value
from msgflux.values._classes import loaded
from msgflux.values._decode import InertDecoder
from msgflux.values._spec import Spec
from msgflux.values._standins import Record


def describe(snapshot: Any, limit: int, *, width: int | None = None) -> str:
    """A snapshot much as `repr` would show its value. With a width, it may take several lines."""
    try:
        value = InertDecoder()(snapshot)
    except TapeError:
        return "<damaged value>"
    return text_of(value, limit, width=width)


def text_of(value: Any, limit: int, *, width: int | None = None) -> str:
    value = _Pruner(limit).prune(value)
    text = repr(value)
    if width is not None and len(text) > width:
        text = pprint.pformat(value, width=width, sort_dicts=False)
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
