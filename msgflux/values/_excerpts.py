"""The beginning of a value, redacted, at a cost that does not grow with the rest of it."""

from typing import Any

import numpy as np

from msgflux.basics.internal import Json, shorten
from msgflux.values._encode import Encoder
from msgflux.values._redact import Policy

# A secret that is cut in two may not be known for one, so this much more is redacted than shown.
_MARGIN = 16_000
_ELEMENTS = 64  # a larger array shows only its shape


def text_excerpt(text: str, policy: Policy, length: int) -> str:
    """Like `shorten`, of the redacted text."""
    if len(text) <= length + 2 * _MARGIN:
        return shorten(policy.scrub(text), length)
    return f"{_start_of(text, policy, length)}… ({len(text):,} characters)"


def _start_of(long_text: str, policy: Policy, length: int) -> str:
    return policy.scrub(long_text[: length + 2 * _MARGIN])[:-_MARGIN][:length]


def excerpt(value: object, policy: Policy, length: int, key: object = None) -> Json:
    """A snapshot that is true for about `length` characters, and has `…` for all after them."""
    return _Excerpt(policy, length).snapshot(key, value)


class _Excerpt(Encoder):
    def __init__(self, policy: Policy, length: int) -> None:
        super().__init__(policy, {})
        self._length = self.most_members = length
        self._left = 2 * length  # a snapshot also has parts that are not shown

    def scrub(self, text: str) -> str:
        return text_excerpt(text, self.policy, self._length)

    def spend(self, *, size: int = 0, items: int = 0) -> None:
        self._left -= min(size, self._length)

    def value(self, value: object) -> Json:
        self._left -= 1
        return "…" if self._left < 0 else super().value(value)

    def binary(self, data: bytes, tag: str = "bytes") -> Json:
        most = 4 * (self._length + 2 * _MARGIN)  # a character takes up to four bytes
        text = data[:most].decode(errors="backslashreplace")
        if len(data) <= most:
            return self.text(text)
        self.spend(size=len(data))
        return f"{_start_of(text, self.policy, self._length)}… ({len(data):,} bytes)"

    def array(self, array: np.ndarray[Any, Any], tag: str) -> Json:
        if array.size > _ELEMENTS or array.dtype.kind not in "biufOUST" or array.dtype.char == "g":
            return f"{array.dtype}{list(array.shape)}"
        return self.value(array.tolist())
