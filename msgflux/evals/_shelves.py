"""Where a report's tapes are kept, out of memory."""

import gzip
import os
import tempfile
import threading
import weakref
from pathlib import Path

from msgflux.records.internal import CallLog, file_lines
from msgflux.tape import Tape
from msgflux.tape.internal import log_of, read_tape


class Shelf:
    """Tapes, by the names of their files.

    Attributes:
        classes: Those that the tapes' values had, which a file cannot supply.
    """

    def __init__(self) -> None:
        self.classes: dict[str, type] = {}

    def read(self, name: str) -> bytes:
        raise NotImplementedError

    def load(self, name: str) -> Tape:
        read_tape(tape := Tape(), name, self.read(name))
        log_of(tape).classes.update(self.classes)
        return tape


class SavedShelf(Shelf):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder

    def read(self, name: str) -> bytes:
        return Path(self._folder, name).read_bytes()


class TemporaryShelf(Shelf):
    """One file without a name, so that not even a process that is killed leaves users' data."""

    def __init__(self) -> None:
        super().__init__()
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        self._spans: dict[str, tuple[int, int]] = {}
        weakref.finalize(self, self._file.close)

    def add(self, log: CallLog) -> str:
        """Returns its name."""
        lines = file_lines(log if log.values else log.without_messages())
        name, data = f"{os.urandom(16).hex()}.jsonl.gz", gzip.compress(b"".join(lines), 6, mtime=0)
        with self._lock:
            self.classes.update(log.classes)
            self._spans[name] = self._file.seek(0, os.SEEK_END), self._file.write(data)
        return name

    def read(self, name: str) -> bytes:
        start, size = self._spans[name]
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)
