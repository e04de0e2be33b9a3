"""A folder of flight recordings: how they are named, and kept within a size."""

import gzip
import hashlib
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgflux.basics.internal import atomic_create, make_private_folder
from msgflux.errors import TapeError, UsageError
from msgflux.records.internal import CallLog, file_lines, read_into
from msgflux.store._facts import Facts, facts_of_tape
from msgflux.store._feedback import Feedback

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
        self.path = absolute(directory)
        self._max_bytes = max_bytes
        self._feedback = Feedback(self.path)
        self._spared: dict[str, Facts] = {}  # by name, since each trim comes to them again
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
        name = f"{_stamp(time_of(tape))}-{tape.id}-{digest}.jsonl.gz"
        recording = _Recording(name, digest, size)
        try:
            self._add(recording, data)
        except FileNotFoundError:
            make_private_folder(self.path)
            self._add(recording, data)

    def _add(self, new: _Recording, data: bytes) -> None:
        self._allowance -= new.size
        if self._allowance < 0:
            self._trim(new)
            self._allowance = self._max_bytes * _STRIDE
        atomic_create(os.path.join(self.path, new.name), data)

    def _trim(self, new: _Recording) -> None:
        stored, self._feedback = self._scan(), self._feedback.refreshed()
        self._spared = {r.name: self._spared[r.name] for r in stored if r.name in self._spared}
        for victim in _victims(stored, new, self._max_bytes * _FILL, self._has_feedback):
            with suppress(FileNotFoundError):  # another process may be doing the same
                os.unlink(os.path.join(self.path, victim.name))

    def _has_feedback(self, recording: _Recording) -> bool:
        if not self._feedback.items:
            return False
        if (facts := self._spared.get(recording.name)) is None:
            header = CallLog()
            with suppress(OSError, TapeError):
                read_into(header, os.path.join(self.path, recording.name), header_only=True)
            facts = facts_of_tape(header.id, header.metadata)
        if has_feedback := self._feedback.covers(facts):
            self._spared[recording.name] = facts
        return has_feedback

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


def _victims(
    stored: list[_Recording], new: _Recording, room: float, is_spared: Callable[[_Recording], bool]
) -> Iterator[_Recording]:
    """The recordings to delete so that the rest, and the new one, fit.

    The more room the newer tapes of its kind take, the sooner one goes. So the commonest kind
    loses its oldest, and a kind loses its last only when no other has two. Ties go by age.
    Those that are spared go after all others.
    """
    taken = Counter({new.kind: new.size})
    ranked = []
    for recording in sorted(stored, reverse=True):
        ranked.append((-taken[recording.kind], recording))
        taken[recording.kind] += recording.size
    excess = taken.total() - room
    for recording in _spared_last((recording for _, recording in sorted(ranked)), is_spared):
        if excess <= 0:
            return
        excess -= recording.size
        yield recording


def _spared_last(
    recordings: Iterator[_Recording], is_spared: Callable[[_Recording], bool]
) -> Iterator[_Recording]:
    """It asks about no more of them than it must, since that reads a file."""
    spared = []
    for recording in recordings:
        if is_spared(recording):
            spared.append(recording)
        else:
            yield recording
    yield from spared


def tape_names(folder: str) -> list[str]:
    return [*filter(is_tape_name, os.listdir(folder))]


def is_tape_name(name: str) -> bool:
    return name.lower().endswith((".jsonl", ".jsonl.gz")) and not name.startswith(".")


def is_recording(name: str) -> bool:
    """Whether a flight recorder wrote the file, which then never changes."""
    return _RECORDING.fullmatch(name) is not None


def time_of(tape: CallLog) -> int:
    """When it began. The parts of a call that is still running go by when they end."""
    root = tape.entries[0]
    return root.start_ns + (root.duration_ns if root.status == "running" else 0)


def _stamp(ns: int) -> str:
    seconds, fraction = divmod(ns, 10**9)
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{fraction:09d}Z"


def _gzipped(data: bytes) -> bytes:
    """To compress what already fits in one block would take time, and save no room."""
    return gzip.compress(data, 0 if len(data) + _FRAME <= BLOCK else 6, mtime=0)


def _on_disk(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def absolute(directory: str | os.PathLike[str]) -> str:
    if not isinstance(directory, str | os.PathLike):
        raise UsageError(f"directory takes the path of a folder, not {type(directory).__name__}.")
    return os.path.abspath(os.path.expanduser(directory))
