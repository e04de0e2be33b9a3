"""Finds and reads the tapes that a command is given, and writes what it makes of them."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgflux.basics.internal import atomic_write
from msgflux.cli._console import print_notice
from msgflux.errors import ArgumentError, TapeError
from msgflux.records.internal import CallLog
from msgflux.store.internal import tape_names
from msgflux.tape import Tape
from msgflux.tape.internal import log_of, read_tape

_TAPE_SUFFIX = re.compile(r"\.jsonl(\.gz)?$", re.IGNORECASE)


def reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)


def load(path: str) -> Tape:
    if os.path.isdir(path):
        raise ArgumentError(f"{path} is a folder. Name one tape in it, which `msgflux show` lists.")
    if tear := read_tape(tape := Tape(), path):
        print_notice(f"warning: {tear}")
    return tape


def load_log(path: str) -> CallLog:
    return log_of(load(path))


class Search:
    """The tapes in some files and folders, read one at a time. Finding none is an error.

    Args:
        paths: Tapes, or folders to search at any depth.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self.skipped = 0  # files that could not be read

    def __iter__(self) -> Iterator[CallLog]:
        found = False
        for file in _tape_files(self._paths):
            try:
                yield load_log(file)
                found = True
            except (TapeError, OSError) as error:
                self.skipped += 1
                print_notice(f"skipped: {reason(error)}")
        if not found:
            places = ", ".join(self._paths)
            raise TapeError(f"Found no readable *.jsonl or *.jsonl.gz tape in {places}.")


def _tape_files(paths: Iterable[str]) -> Iterator[str]:
    """Each named file, and each tape below each named folder, once."""
    seen = set()
    for path in paths:
        os.stat(path)  # a mistyped name is an error, not an empty folder
        for file in _below(path) if os.path.isdir(path) else [path]:
            if (real := os.path.realpath(file)) not in seen:
                seen.add(real)
                yield file


def _below(top: str) -> Iterator[str]:
    paths = (os.path.join(f, name) for f in folders_below(top) for name in sorted(tape_names(f)))
    return filter(os.path.isfile, paths)


def folders_below(top: str) -> Iterator[str]:
    """It, and each in it that is not hidden."""
    for folder, folders, _ in os.walk(top, onerror=lambda error: print_notice(reason(error))):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield folder


def write(text: str, output: str | None, *, source: str, suffix: str) -> None:
    """To `output`, or else to the current folder, under the source's name with another suffix."""
    if output == "-":
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
        return
    output = output or _TAPE_SUFFIX.sub("", Path(source).name) + suffix
    if os.path.exists(output) and (os.path.samefile(source, output) or _TAPE_SUFFIX.search(output)):
        raise ArgumentError(f"Writing {output} would overwrite a tape. Give --output another name.")
    with atomic_write(output, private=True) as file:
        file.write(text.encode())
    print_notice(f"wrote {output}")
