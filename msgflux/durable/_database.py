"""Runs SQL on a thread of its own. All that is asked for meanwhile shares the next commit."""

import os
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from msgflux.bridge.internal import Outcome, Signal, reset_after_fork, start_thread
from msgflux.durable._drivers import Driver, driver_for
from msgflux.errors import JournalError, RunError
from msgflux.values.internal import DEFAULT_POLICY

T = TypeVar("T")

VERSION = 1
_SCHEMA = (
    "CREATE TABLE msgflux_schema (version INTEGER NOT NULL)",
    f"INSERT INTO msgflux_schema VALUES ({VERSION})",
    """CREATE TABLE msgflux_runs (
        name TEXT NOT NULL, id TEXT NOT NULL, seed TEXT NOT NULL, status TEXT NOT NULL,
        began DOUBLE PRECISION NOT NULL, due DOUBLE PRECISION, owner TEXT, crashes INTEGER NOT NULL,
        inputs TEXT NOT NULL, metadata TEXT NOT NULL, outcome TEXT, PRIMARY KEY (name, id))""",
    "CREATE INDEX msgflux_runs_due ON msgflux_runs (name, due) WHERE due IS NOT NULL",
    "CREATE INDEX msgflux_runs_status ON msgflux_runs (name, status)",
    """CREATE TABLE msgflux_calls (
        run TEXT NOT NULL, call INTEGER NOT NULL, line TEXT NOT NULL, PRIMARY KEY (run, call))""",
    """CREATE TABLE msgflux_waits (
        run TEXT NOT NULL, call INTEGER NOT NULL, id TEXT NOT NULL, path TEXT NOT NULL, data TEXT,
        due DOUBLE PRECISION, reply TEXT, open INTEGER NOT NULL, PRIMARY KEY (run, call))""",
)
_IDLE = 2.0  # seconds without work, after which the thread closes its connection and ends
_inherited: list[Driver] = []  # a fork must not close its parent's connections


class Transaction(NamedTuple):
    """What a job works with.

    Attributes:
        execute: Runs SQL, with `?` for each value, and gives its rows.
        now: The database's time when it began, in seconds.
    """

    execute: Callable[..., list[Any]]
    now: float


@dataclass
class _Job:
    work: Callable[[Transaction], Any]
    locks: str | None
    done: Signal = field(default_factory=Signal)
    outcome: Outcome[Any] = field(default_factory=Outcome)


class Database:
    """One connection, opened when it is needed.

    Args:
        address: A path or a URL.
        patience: The seconds to wait for a connection or a lock.
        create: Whether to make the file and the tables if they are missing.
    """

    def __init__(
        self, address: str | os.PathLike[str], patience: int = 10, *, create: bool = True
    ) -> None:
        self._driver, self._patience, self._create = driver_for(address, patience), patience, create
        self._address = address if "://" in os.fspath(address) else str(self._driver)
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        if self._driver.is_open:
            _inherited.append(self._driver)
            self._driver = driver_for(self._address, self._patience)
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._has_thread = False

    def __str__(self) -> str:
        return str(self._driver)

    async def run(self, work: Callable[[Transaction], T], locks: str | None = None) -> T:
        """Give what `work` returns, once that is committed. A cancellation does not undo it.

        Args:
            work: It must raise any `RunError` before it changes anything.
            locks: The id of the run that it writes, or `None` if it only reads.
        """
        job = _Job(work, locks)
        with self._lock:
            self._jobs.put(job)
            if not self._has_thread:
                start_thread("msgflux journal", self._serve)
                self._has_thread = True
        await job.done.wait()
        result: T = job.outcome.unwrap()
        return result

    def _serve(self) -> None:
        while jobs := self._next_jobs():
            # Processes that take their locks in one order cannot deadlock.
            jobs.sort(key=lambda job: job.locks or "")
            try:
                self._commit(jobs)
            except Exception as error:
                self._driver.close()
                for job in jobs:
                    job.outcome.error = self._failure(error)
            for job in jobs:
                job.done.set()

    def _next_jobs(self) -> list[_Job]:
        try:
            jobs = [self._jobs.get(timeout=_IDLE)]
        except queue.Empty:
            self._driver.close()
            jobs = []
        with self._lock:
            jobs += (self._jobs.get() for _ in range(self._jobs.qsize()))
            self._has_thread = bool(jobs)
        return jobs

    def _commit(self, jobs: list[_Job]) -> None:
        driver = self._driver
        transaction = Transaction(driver.execute, self._begin(any(j.locks for j in jobs)))
        for job in jobs:
            try:
                job.outcome.value = job.work(transaction)
            except RunError as error:
                job.outcome.error = error
        driver.execute("COMMIT")

    def _begin(self, writes: bool) -> float:
        driver = self._driver
        if driver.is_open:
            try:
                return driver.begin(writes)
            except driver.errors:  # the server may have restarted since
                driver.close()
        driver.open(self._create)
        self._check_schema()
        return driver.begin(writes)

    def _check_schema(self) -> None:
        driver = self._driver
        if self._create and not driver.has_table("msgflux_schema"):
            driver.begin(writes=True)
            driver.lock_schema()
            for statement in () if driver.has_table("msgflux_schema") else _SCHEMA:
                driver.execute(statement)
            driver.execute("COMMIT")
        if not driver.has_table("msgflux_schema"):
            raise JournalError(f"{self} holds no runs. Give the database that Runs was given.")
        [(version,)] = driver.execute("SELECT version FROM msgflux_schema")
        if version > VERSION:
            raise JournalError(
                f"{self} has version {version}, but this msgflux reads up to {VERSION}. Upgrade it."
            )

    def _failure(self, error: Exception) -> JournalError:
        if isinstance(error, JournalError):
            return JournalError(*error.args)  # each caller gets its own
        cause = DEFAULT_POLICY.scrub(str(error).partition("\n")[0])
        is_damaged = getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT")
        advice = "Check the path, or restore the file." if is_damaged else self._driver.advice
        return JournalError(f"The database {self} failed: {cause}. {advice}")
