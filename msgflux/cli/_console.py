"""Prints lines with their control characters escaped, in whatever encoding the terminal has."""

import sys
from collections.abc import Iterable
from typing import TextIO

from msgflux.basics.internal import printable

_ASCII = str.maketrans(
    {"├": "|", "└": "`", "│": "|", "─": "-", "→": "->", "✗": "x", "…": "...", "µ": "u"}
)


def print_lines(lines: Iterable[str]) -> None:
    _write(sys.stdout, lines)


def print_notice(message: str) -> None:
    _write(sys.stderr, [f"msgflux: {message}"])


def _write(stream: TextIO, lines: Iterable[str]) -> None:
    encoding = stream.encoding or "utf-8"
    drawable = "?" not in "".join(map(chr, _ASCII)).encode(encoding, "replace").decode(encoding)
    for line in map(printable, lines):
        text = line if drawable else line.translate(_ASCII)
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()
