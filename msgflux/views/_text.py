"""Durations, counts and widths, as the text views show them."""

import unicodedata
from collections.abc import Iterable, Iterator

from msgflux.basics.internal import printable, shorten
from msgflux.values.internal import Policy, fact


def width_of(text: str) -> int:
    """How many columns printable text takes in a terminal."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing)


def padded(text: str, width: int) -> str:
    return text + " " * (width - width_of(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(ns: float) -> str:
    if ns < 999_500:
        return f"{ns / 1e3:.0f} µs"
    return f"{ns / 1e6:.1f} ms" if ns < 999_950_000 else f"{ns / 1e9:.2f} s"


def key_values(items: Iterable[tuple[object, object]], policy: Policy) -> Iterator[str]:
    """Each item as a short, printable `key=value`."""
    for key, value in items:
        yield printable(f"{policy.scrub(str(key))}={shorten(as_text(value), 60)}")


def as_text(value: object) -> str:
    try:
        return str(value)
    except ValueError:  # it is, or holds, an integer too long for `str`
        return fact(value, 60)
