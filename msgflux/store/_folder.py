"""A folder of flight recordings: how they are named, kept within a size, and found."""

import gzip
import hashlib
import os
import re
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from msgflux.basics.internal import atomic_create, make_private_folder
from msgflux.errors import ArgumentError, TapeError, UsageError
from msgflux.records.internal import CallLog, file_lines, read_into
from msgflux.tape import Tape

BLOCK = 4096  # a file takes whole blocks, and most tapes are smaller than one

# The start time, the tape's id, and a digest of its kind, which version 0.1 did not write.
_RECORDING = re.compile(r"\d{8}T\d{6}\.\d{9}Z-[0-9a-f]{32}(?:-(?P<kind>[0-9a-f]{8}))?\.jsonl\.gz")
_UNFINISHED = re.compile(r"\.\d{8}T\d{6}\.\d{9}Z-[0-9a-f]+\.[0-9a-f]{16}\.tmp")
_STALE_SECONDS = 600
_FRAME = 32  # bytes, a little more than gzip adds to what it stores uncompressed

# A scan leaves a fifth of the budget free, and each process scans again before it has written a
# fortieth. So eight processes keep within the budget, with no lock and no word between them.
_FILL, _STRIDE = 0.8, 0.025


class _Recording(NamedTuple):
    name: str
    kind: str | None
    size: int


class Folder:
    def __init__(self, directory: str | os.PathLike[str], max_bytes: int) -> None:
        self.path = _absolute(directory)
        self._max_bytes = max_bytes
        self.forget()
        with suppress(OSError):  # the service must start; the first lost tape reports it
            make_private_folder(self.path)

    def forget(self) -> None:
        """Scan before the next write."""
        self._allowance = 0.0

    def store(self, kind: str, tape: CallLog) -> None:
        data = _gzipped(b"".join(file_lines(tape)))
        size = _on_disk(len(data))
        if size > self._max_bytes:
            raise TapeError(f"it takes {size:,} bytes, which is more than max_bytes")
        digest = hashlib.blake2s(kind.encode(errors="replace"), digest_size=4).hexdigest()
        root = tape.entries[0]  # the parts of a call that is still running go by when they end
        time_ns = root.start_ns + (root.duration_ns if root.status == "running" else 0)
        name = f"{_stamp(time_ns)}-{tape.id}-{digest}.jsonl.gz"
        recording = _Recording(name, digest, size)
        try:
            self._add(recording, data)
        except FileNotFoundError:
            make_private_folder(self.path)
            self._add(recording, data)

    def _add(self, new: _Recording, data: bytes) -> None:
        self._allowance -= new.size
        if self._allowance < 0:
            for victim in _victims(self._scan(), new, self._max_bytes * _FILL):
                with suppress(FileNotFoundError):  # another process may be doing the same
                    os.unlink(os.path.join(self.path, victim.name))
            self._allowance = self._max_bytes * _STRIDE
        atomic_create(os.path.join(self.path, new.name), data)

    def _scan(self) -> list[_Recording]:
        """List the recordings, and delete what killed processes left unfinished."""
        found, stale = [], time.time() - _STALE_SECONDS
        for name in os.listdir(self.path):
            path = os.path.join(self.path, name)
            with suppress(FileNotFoundError):
                if match := _RECORDING.fullmatch(name):
                    found.append(_Recording(name, match["kind"], _on_disk(os.lstat(path).st_size)))
                elif _UNFINISHED.fullmatch(name) and os.lstat(path).st_mtime < stale:
                    os.unlink(path)
        return found


def _victims(stored: list[_Recording], new: _Recording, room: float) -> Iterator[_Recording]:
    """The recordings to delete so that the rest, and the new one, fit.

    The more room the newer tapes of its kind take, the sooner one goes. So the commonest kind
    loses its oldest, and a kind loses its last only when no other has two. Ties go by age.
    """
    taken = Counter({new.kind: new.size})
    ranked = []
    for recording in sorted(stored, reverse=True):
        ranked.append((-taken[recording.kind], recording))
        taken[recording.kind] += recording.size
    excess = taken.total() - room
    for _, recording in sorted(ranked):
        if excess <= 0:
            return
        excess -= recording.size
        yield recording


def find_tapes(directory: str | os.PathLike[str], /, **metadata: Any) -> Iterator[Tape]:
    """Yield the tapes in a folder, oldest first, reading one at a time.

    It reads the files named `*.jsonl` and `*.jsonl.gz`. One that is damaged, or has just been
    deleted, is skipped with a warning.

    Args:
        directory: A flight recorder's folder, or any other.
        **metadata: What a tape's metadata must hold, such as `request_id="r1"`. Every flight
            recording has a `trace_id`. Of the other files, only the first line is read.

    Raises:
        ArgumentError: There is no such folder.
    """
    folder = _absolute(directory)
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        raise ArgumentError(
            f"{folder} is not a folder. Give the one that the tapes are in; for a single file, "
            "use Tape.load."
        ) from None
    paths = [
        os.path.join(folder, name)
        for name in names
        if name.lower().endswith((".jsonl", ".jsonl.gz")) and not name.startswith(".")
    ]
    return _load(sorted(paths, key=_age), metadata)


def _load(paths: list[str], wanted: Mapping[str, Any]) -> Iterator[Tape]:
    for path in paths:
        try:
            tape = Tape.load(path) if not wanted or _matches(path, wanted) else None
        except (OSError, TapeError) as error:
            warnings.warn(f"Skipped a tape. {error}", stacklevel=2)
        else:
            if tape is not None:
                yield tape


def _matches(path: str, wanted: Mapping[str, Any]) -> bool:
    header = CallLog()
    read_into(header, path, header_only=True)
    found = header.metadata
    return all(key in found and _equal(found[key], value) for key, value in wanted.items())


def _equal(found: Any, wanted: Any) -> bool:
    return bool(np.array_equal(found, wanted) if hasattr(found, "shape") else found == wanted)


def _age(path: str) -> str:
    """A recording's name starts with its time. Any other file goes by when it was written."""
    name = os.path.basename(path)
    if not _RECORDING.fullmatch(name):
        with suppress(OSError):
            return f"{_stamp(os.stat(path).st_mtime_ns)}-{name}"
    return name


def _stamp(ns: int) -> str:
    seconds, fraction = divmod(ns, 10**9)
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{fraction:09d}Z"


def _gzipped(data: bytes) -> bytes:
    """To compress what already fits in one block would take time, and save no room."""
    return gzip.compress(data, 0 if len(data) + _FRAME <= BLOCK else 6, mtime=0)


def _on_disk(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def _absolute(directory: str | os.PathLike[str]) -> str:
    if not isinstance(directory, str | os.PathLike):
        raise UsageError(f"directory takes the path of a folder, not {type(directory).__name__}.")
    return os.path.abspath(os.path.expanduser(directory))
