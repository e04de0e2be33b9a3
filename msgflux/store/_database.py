"""Where a folder's index is kept: in the folder if it can be, and otherwise in memory."""

import os
import sqlite3
import stat
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from msgflux.basics.internal import create_private
from msgflux.bridge.internal import ForkSafeLock

T = TypeVar("T")

_NAME = ".index.sqlite"
_PATIENCE = 10  # seconds to wait for another process, which writes only a batch at a time


class _OtherVersion(sqlite3.DatabaseError):
    pass


class Database:
    """A cache. One that is damaged, or is of another version, is made again.

    Args:
        folder: That of the tapes.
        schema: The statements that make its tables. Each may be run again.
        version: That of the schema, and of what its rows mean.
    """

    def __init__(self, folder: str, schema: str, version: int) -> None:
        self._path, self._schema, self._version = os.path.join(folder, _NAME), schema, version
        self._files = self._path, f"{self._path}-journal"
        self._memory: sqlite3.Connection | None = None
        self._turn = ForkSafeLock()

    def use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """`work` may be started again, on an empty index: the file can be deleted at any time."""
        with self._turn.lock:
            for _ in range(2 if self._memory is None else 0):
                try:
                    with closing(self._open()) as connection:
                        return work(connection)
                except (sqlite3.Error, OSError) as error:
                    if not isinstance(error, sqlite3.OperationalError | OSError):
                        self._each_file(os.unlink)
            self._memory = self._memory or self._copy_in_memory()
            try:
                return work(self._memory)
            except sqlite3.DatabaseError:  # what it copied was damaged
                self._memory = self._new_in_memory()
                self._prepare(self._memory)
                return work(self._memory)

    def keep_as_private_as(self, mode: int) -> None:
        """Shut out the folder's group, if a file that is about to be indexed does."""
        with suppress(FileNotFoundError):
            if self._memory is None and os.stat(self._path).st_mode & ~mode & stat.S_IRGRP:
                self._each_file(lambda path: os.chmod(path, 0o600))

    def _each_file(self, change: Callable[[str], None]) -> None:
        for path in self._files:
            with suppress(OSError):
                change(path)

    def _open(self) -> sqlite3.Connection:
        create_private(self._path)
        connection = self._connect("rw")
        try:
            # A journal that came and went would make the folder look changed after each write.
            connection.execute("PRAGMA journal_mode = TRUNCATE")
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect(self, mode: str) -> sqlite3.Connection:
        address = f"{Path(self._path).as_uri()}?mode={mode}"
        return sqlite3.connect(address, timeout=_PATIENCE, uri=True, isolation_level=None)

    def _prepare(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA secure_delete = ON")
        [(version,)] = connection.execute("PRAGMA user_version")
        if version == 0:
            marked = f"PRAGMA user_version = {self._version}"
            connection.executescript(f"BEGIN IMMEDIATE; {self._schema}; {marked}; COMMIT")
        elif version != self._version:
            raise _OtherVersion

    def _copy_in_memory(self) -> sqlite3.Connection:
        """It starts from the folder's index, if that can be read."""
        memory = self._new_in_memory()
        try:
            with closing(self._connect("ro")) as stored:
                # Take the lock first, since a backup would wait for it without a limit.
                stored.executescript("BEGIN; PRAGMA user_version")
                stored.backup(memory)
            self._prepare(memory)
        except sqlite3.Error:
            self._prepare(memory := self._new_in_memory())
        return memory

    def _new_in_memory(self) -> sqlite3.Connection:
        memory = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, memory.close)
        return memory
