"""What differs between SQLite and PostgreSQL: connections, transactions and the clock."""

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgflux.errors import ArgumentError, JournalError, MissingDependencyError, UsageError
from msgflux.values.internal import DEFAULT_POLICY

_SCHEMA_LOCK = 0x6D736766  # PostgreSQL's advisory locks are known by a number


class Driver:
    """One connection, used by one thread at a time.

    Attributes:
        errors: What its library raises.
        advice: What to check if it does.
    """

    errors: tuple[type[Exception], ...]
    advice: str
    _connection: Any = None

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def open(self, create: bool) -> None:
        raise NotImplementedError

    def begin(self, writes: bool) -> float:
        """Start a transaction, and give the database's time in seconds."""
        raise NotImplementedError

    def execute(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        raise NotImplementedError

    def has_table(self, name: str) -> bool:
        raise NotImplementedError

    def lock_schema(self) -> None:
        """Keep other processes from making the tables too, until this transaction ends."""

    def close(self) -> None:
        """This rolls back a transaction that is under way."""
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(*self.errors):
                connection.close()


class SQLite(Driver):
    errors = (sqlite3.Error, OSError)
    advice = "Check the path, the free space on its disk, and that no other program holds the file."

    def __init__(self, path: str, patience: int) -> None:
        self._path, self._patience = os.path.abspath(path), patience

    def __str__(self) -> str:
        return self._path

    def open(self, create: bool) -> None:
        if create:
            # Only if it is new: closing a file drops all of this process's locks on it.
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        elif not os.path.isfile(self._path):
            raise JournalError(f"There is no database at {self}. Check the path.")
        self._connection = sqlite3.connect(self._path, timeout=self._patience, isolation_level=None)
        self.execute("PRAGMA synchronous = FULL")
        self.execute(
            "PRAGMA fullfsync = ON"
        )  # without it, macOS leaves commits in the disk's cache
        deadline = time.monotonic() + self._patience
        while create:
            try:
                self.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:  # this statement does not wait for its lock
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def begin(self, writes: bool) -> float:
        self.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        return time.time()

    def execute(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        rows: list[Any] = self._connection.execute(sql, values).fetchall()
        return rows

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))


class PostgreSQL(Driver):
    advice = "Check that the server is up, and the address, the user's rights and the free space."

    def __init__(self, url: str, patience: int) -> None:
        try:
            import psycopg  # late, since it is optional
        except ImportError as error:
            raise MissingDependencyError(
                'Runs on PostgreSQL need psycopg. Run `pip install "psycopg[binary]"`.',
                name="psycopg",
            ) from error
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:  # its message quotes the password
            raise ArgumentError(
                "The database's URL cannot be read. Write postgresql://USER:PASSWORD@HOST/NAME, "
                "with percent-encoding for any special character."
            ) from None
        limits = {"connect_timeout": patience, "tcp_user_timeout": patience * 1000}
        self._options: dict[str, Any] = {**limits, "keepalives_idle": patience, **given}
        self.errors, self._patience = (psycopg.Error,), patience

    def __str__(self) -> str:
        host, name = (self._options.get(key, "") for key in ("host", "dbname"))
        return DEFAULT_POLICY.scrub(f"postgresql://{host}/{name}")

    def open(self, create: bool) -> None:
        import psycopg  # late, as above

        self._connection = psycopg.connect(autocommit=True, **self._options)

    def begin(self, writes: bool) -> float:
        # A process that freezes inside a transaction must not keep its locks.
        cursor = self._connection.execute(
            f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if writes else 'REPEATABLE READ'};"
            f"SET LOCAL lock_timeout = '{self._patience}s';"
            f"SET LOCAL idle_in_transaction_session_timeout = '{self._patience // 2}s';"
            "SELECT extract(epoch FROM clock_timestamp())"
        )
        while cursor.nextset():
            pass
        return float(cursor.fetchone()[0])

    def execute(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        cursor = self._connection.execute(sql.replace("?", "%s"), values)
        return [] if cursor.description is None else list(cursor.fetchall())

    def has_table(self, name: str) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = current_schema()"
        return bool(self.execute(query, [name]))

    def lock_schema(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", [_SCHEMA_LOCK])


def driver_for(database: str | os.PathLike[str], patience: int) -> Driver:
    """`patience` is the seconds to wait for a connection or a lock."""
    if not isinstance(database, str | os.PathLike):
        raise UsageError(
            f"A database is a file's path or a postgresql:// URL, not {type(database).__name__}."
        )
    text = os.fspath(database)
    if text.lower().startswith(("postgresql://", "postgres://")):
        return PostgreSQL(text, patience)
    if "://" in text or text in ("", ":memory:"):
        raise ArgumentError(
            'A database is the path of an SQLite file, such as "runs.db", or a postgresql:// URL.'
        )
    return SQLite(text, patience)
