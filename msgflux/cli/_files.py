"""Finds and reads the tapes that a command is given, and writes what it makes of them."""

import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgflux.basics.internal import atomic_write
from msgflux.cli._console import note
from msgflux.errors import ArgumentError
from msgflux.tape import Tape

_TAPE_SUFFIX = re.compile(r"\.jsonl(\.gz)?$", re.IGNORECASE)


def reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)


def load(path: str) -> Tape:
    if os.path.isdir(path):
        raise ArgumentError(f"{path} is a folder. Name one tape in it, which `msgflux show` lists.")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tape = Tape.load(path)
    for warning in caught:
        note(f"warning: {warning.message}")
    return tape


def tape_files(paths: Iterable[str]) -> Iterator[str]:
    """Each named file, and each tape below each named folder, once."""
    seen = set()
    for path in paths:
        os.stat(path)  # a mistyped name is an error, not an empty folder
        for file in _below(path) if os.path.isdir(path) else [path]:
            if (real := os.path.realpath(file)) not in seen:
                seen.add(real)
                yield file


def _below(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top, onerror=lambda error: note(reason(error))):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = os.path.join(folder, name)
            if not name.startswith(".") and _TAPE_SUFFIX.search(name) and os.path.isfile(path):
                yield path


def write(text: str, output: str | None, *, source: str, suffix: str) -> None:
    """To `output`, or else to the current folder, under the source's name with another suffix."""
    if output == "-":
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
        return
    output = output or _TAPE_SUFFIX.sub("", Path(source).name) + suffix
    if os.path.exists(output) and (os.path.samefile(source, output) or _TAPE_SUFFIX.search(output)):
        raise ArgumentError(f"Writing {output} would overwrite a tape. Give --output another name.")
    with atomic_write(output) as file:
        file.write(text.encode())
    note(f"wrote {output}")
