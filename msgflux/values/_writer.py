"""Writes the plain parts of one snapshot: redacted, and within the limits."""

import base64
import itertools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from msgflux.basics.internal import Json
from msgflux.values._classes import class_name
from msgflux.values._redact import Policy
from msgflux.values._standins import Missing

MAX_BYTES = 16 * 2**20
MAX_ITEMS = 500_000
MAX_DEPTH = 64

HIDDEN: Json = {"$": "redacted"}
_SURROGATE = re.compile("[\ud800-\udfff]")


class _TooLarge(Exception):
    pass


def marker(lack: Missing) -> Json:
    return {"$": "missing", "type": lack.type, "reason": lack.reason}


class Writer:
    """Takes one snapshot. A subclass says how values that are not plain are stored.

    Attributes:
        unstored: What the snapshot so far marks as missing.
        within: The ids of the values that hold the one being written.
        causes: How many causes and contexts lead to the exception being written.
        most_members: How many members of a container are read, if not all.
    """

    most_members: int | None = None

    def __init__(self, policy: Policy, classes: dict[str, type]) -> None:
        self.policy = policy
        self.unstored: list[Missing] = []
        self.within: set[int] = set()
        self.causes = 0
        self._classes = classes
        self._bytes = self._items = 0

    def other(self, value: Any, kind: type) -> Json:
        raise NotImplementedError

    def scrub(self, text: str) -> str:
        return self.policy.scrub(text)

    def snapshot(
        self, key: object, value: object, unstored: Callable[[Missing], None] | None = None
    ) -> Json:
        """`unstored` is called for each part that is missing, unless an exception holds it."""
        snapshot = self.attempt(key, value)
        if unstored is not None:
            for lack in self.unstored:
                unstored(lack)
        return snapshot

    def attempt(self, key: object, value: object) -> Json:
        """Like `under`, but a value that is too large or unreadable costs only itself."""
        size, items, noted = self._bytes, self._items, len(self.unstored)
        try:
            return self.under(key, value)
        except _TooLarge as limit:
            reason = str(limit)
        except Exception as error:  # such as a dict that another thread is changing
            reason = f"reading it raised {type(error).__name__}"
        self._bytes, self._items = size, items
        del self.unstored[noted:]
        return self.missing(value, reason)

    def under(self, key: object, value: object) -> Json:
        # A flag holds no secret, and its placeholder would be true where it was false.
        if value is not None and self.policy.hides(key) and type(value) not in (bool, np.bool_):
            return HIDDEN
        return self.value(value)

    def value(self, value: object) -> Json:
        if value is None or type(value) is bool:
            return value
        if type(value) is str:
            return self.text(value)
        if type(value) is float:
            return value if math.isfinite(value) else {"$": "float", "value": repr(value)}
        if type(value) is int:
            if abs(value) <= 2**53:
                return value
            self.spend(size=value.bit_length() // 4)
            return {"$": "int", "value": hex(value)}
        if id(value) in self.within:
            return self.missing(value, "it contains itself")
        if len(self.within) >= MAX_DEPTH:
            return self.missing(value, f"nested more than {MAX_DEPTH} deep")
        self.within.add(id(value))
        try:
            if (kind := type(value)) is dict:
                return self.mapping(value)
            return self.each(value, list) if kind is list else self.other(value, kind)
        finally:
            self.within.discard(id(value))

    def missing(self, value: object, reason: str) -> Json:
        lack = value if type(value) is Missing else Missing(type(value).__name__, reason)
        self.unstored.append(lack)
        return marker(lack)

    def name_of(self, cls: type) -> str:
        """The class's name, under which this process can find it again."""
        self._classes[name := class_name(cls)] = cls
        return name

    def spend(self, *, size: int = 0, items: int = 0) -> None:
        self._bytes += size
        self._items += items
        if self._bytes > MAX_BYTES:
            raise _TooLarge(f"larger than {MAX_BYTES // 2**20} MiB")
        if self._items > MAX_ITEMS:
            raise _TooLarge(f"more than {MAX_ITEMS:,} items")

    def text(self, text: str) -> Json:
        self.spend(size=len(text))
        clean = self.scrub(text)
        data: Json = clean
        if not clean.isascii() and _SURROGATE.search(clean):  # JSON would join two of them
            data = {"$": "str", "base64": to_base64(clean.encode("utf-8", "surrogatepass"))}
        return data if clean == text else {"$": "redacted", "value": data}

    def binary(self, data: bytes, tag: str = "bytes") -> Json:
        self.spend(size=len(data))
        try:
            clean = self.scrub(data.decode()).encode()
        except UnicodeError:
            clean = data
        encoded: Json = {"$": tag, "base64": to_base64(clean)}
        return encoded if clean == data else {"$": "redacted", "value": encoded}

    def each(self, values: object, base: Any) -> list[Json]:
        """The members of a container, read as its built-in base so that no subclass's code runs."""
        self.spend(items=base.__len__(values))
        members = list(itertools.islice(base.__iter__(values), self.most_members))
        if len(members) == 2 and base not in (set, frozenset) and _is_header(members[0]):
            return [self.value(members[0]), self.under(*members)]
        return [self.value(member) for member in members]

    def fields(self, pairs: Iterable[tuple[str, object]]) -> dict[str, Json]:
        fields = list(pairs)
        self.spend(items=len(fields))
        return {name: self.under(name, value) for name, value in fields}

    def attributes(self, pairs: Iterable[tuple[str, object]]) -> dict[str, Json]:
        """Like `fields`, for names that may come from data, as a dict's keys do."""
        return {self.policy.scrub(name): data for name, data in self.fields(pairs).items()}

    def mapping(
        self, mapping: Any, items: Callable[[Any], Iterable[tuple[object, object]]] = dict.items
    ) -> Json:
        self.spend(items=dict.__len__(mapping))
        members = list(itertools.islice(items(mapping), self.most_members))
        pairs: list[Any] = [[self.value(k), self.under(k, v)] for k, v in members]
        if all(type(key) is str and key != "$" for key, _ in pairs):
            return dict(pairs)
        return {"$": "dict", "items": pairs}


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


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")
