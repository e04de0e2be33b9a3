"""The index of a folder's tapes, which follows the files and holds nothing that they do not."""

import heapq
import itertools
import json
import os
import stat
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from sqlite3 import Connection
from typing import NamedTuple, TypeVar

from msgflux.errors import ArgumentError, TapeError
from msgflux.records.internal import CallLog, read_into
from msgflux.store._database import Database
from msgflux.store._facts import Facts, facts_of_tape, storable
from msgflux.store._folder import is_recording, tape_names, time_of
from msgflux.store._query import LATEST, Query
from msgflux.store._words import TOKENIZER, matching, words_of
from msgflux.views.internal import Summary, summary_of

T = TypeVar("T")

# A tape's `place` is its time, moved a little if another has that. So `facts` and `words` give
# their matches in order of time, and a search reads only as many as it shows.
_VERSION = 2
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS identity AS SELECT random();
CREATE TABLE IF NOT EXISTS scan (stamp TEXT, time REAL);
CREATE TABLE IF NOT EXISTS files (
    name BLOB PRIMARY KEY, stamp TEXT, place INTEGER, problem TEXT
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS problems ON files (name) WHERE problem IS NOT NULL;
CREATE TABLE IF NOT EXISTS tapes (
    place INTEGER PRIMARY KEY, name BLOB, status TEXT, error TEXT, duration REAL, summary TEXT
);
CREATE INDEX IF NOT EXISTS statuses ON tapes (status);
CREATE INDEX IF NOT EXISTS errors ON tapes (error) WHERE error IS NOT NULL;
CREATE TABLE IF NOT EXISTS facts (
    key TEXT, value TEXT, place INTEGER, PRIMARY KEY (key, value, place)
) WITHOUT ROWID;
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (
    text, content = '', columnsize = 0, tokenize = "{TOKENIZER}"
);
CREATE TABLE IF NOT EXISTS packed_words (place INTEGER PRIMARY KEY, text BLOB)
"""
_WITH_ANY_FACT = """
SELECT place FROM json_each(?) fact CROSS JOIN facts
WHERE facts.key = json_extract(fact.value, '$[0]')
AND facts.value = json_extract(fact.value, '$[1]')
"""
_FLAWED = "WHERE problem IS NOT NULL"
_FINAL, _UNKNOWN = "final", "unknown"  # stamps: of a whole recording, and of a file never opened
_SETTLED = 2  # seconds; two changes to a folder within this time may leave it with one stamp
_TRUSTED = 60  # seconds; a file that is written in place, or a bucket, changes no folder's stamp
_BATCH, _BATCH_CHARACTERS = 1_000, 16 * 2**20
_FIRST_PAGE, _LARGEST_PAGE = 64, 16_384


class Found(NamedTuple):
    """A tape in the index. `name` is that of its file."""

    place: int
    name: str
    summary: Summary

    @property
    def facts(self) -> Facts:
        return _facts(self.summary)


class Problem(NamedTuple):
    """Why a file, or the end of one, cannot be read."""

    place: int
    text: str


class _File(NamedTuple):
    """A file that has been read. One that is cut short has both a problem and a summary."""

    name: str
    stamp: str
    time_ns: int
    problem: str | None
    facts: Facts | None = None
    summary: Summary | None = None
    words: str = ""


class Index:
    def __init__(self, folder: str) -> None:
        self.folder, self._database = folder, Database(folder, _SCHEMA, _VERSION)

    def search(self, query: Query, *, oldest_first: bool = False) -> Iterator[Found | Problem]:
        """The tapes, and among them the flawed files that might have matched.

        It leaves `has_feedback` aside, and holds no lock while its caller works.
        """
        seen: list[object] = []  # one refresh serves all its pages, unless the index is made again

        def page(since: int, until: int, size: int) -> list[Found]:
            return self._read(lambda db: _select(db, query, since, until, size, oldest_first), seen)

        def pages(found: list[Found]) -> Iterator[Found]:
            since, until, size = query.since, query.until, _FIRST_PAGE
            yield from found
            while len(found) == size:
                last, size = found[-1].place, min(4 * size, _LARGEST_PAGE)
                since, until = (last + 1, until) if oldest_first else (since, last)
                yield from (found := page(since, until, size))

        first = page(query.since, query.until, _FIRST_PAGE)
        problems = self._read(
            lambda db: sorted(_problems(db, query), reverse=not oldest_first), seen
        )
        parts: list[Iterable[Found | Problem]] = [problems, pages(first)]
        return heapq.merge(*parts, key=lambda one: one.place, reverse=not oldest_first)

    def place_of(self, name: str) -> int | None:
        select = "SELECT place FROM files WHERE name = ?"
        rows = self._read(lambda db: db.execute(select, (os.fsencode(name),)).fetchall(), [])
        return rows[0][0] if rows else None

    def _read(self, select: Callable[[Connection], T], seen: list[object]) -> T:
        def work(db: Connection) -> T:
            if (identity := db.execute("SELECT * FROM identity").fetchall()) not in seen:
                self._refresh(db)
                seen.append(identity)
            return select(db)

        try:
            return self._database.use(work)
        except (FileNotFoundError, NotADirectoryError):
            raise ArgumentError(
                f"{self.folder} is not a folder. Give the one that the tapes are in; for a single "
                "file, use Tape.load."
            ) from None

    def _refresh(self, db: Connection) -> None:
        """While the folder has not changed, only its flawed files are looked at."""
        now, status = time.time(), os.stat(self.folder)
        stamp = f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
        fresh = "SELECT 1 FROM scan WHERE stamp = ? AND ? BETWEEN time AND time + ?"
        is_fresh = bool(db.execute(fresh, (stamp, now, _TRUSTED)).fetchall())
        # The index before the folder, or a tape that another process adds would seem to be gone.
        rows = db.execute(f"SELECT name, stamp FROM files {_FLAWED if is_fresh else ''}")
        known = {os.fsdecode(name): stamp for name, stamp in rows}
        self._follow(db, known, set(known if is_fresh else tape_names(self.folder)))
        if not is_fresh and now - max(status.st_mtime, status.st_ctime) > _SETTLED:
            db.execute("REPLACE INTO scan (rowid, stamp, time) VALUES (1, ?, ?)", (stamp, now))

    def _follow(self, db: Connection, known: dict[str, str], names: set[str]) -> None:
        may_differ = (name for name in names if known.get(name, _FINAL) != _FINAL)
        changed = {name for name in may_differ if _stamp(self._path(name)) != known[name]}
        if stale := changed | (known.keys() - names):
            with _writing(db):
                _forget(db, stale)
        files = filter(None, map(self._file, sorted(changed | (names - known.keys()))))
        for batch in _batches(files):
            with _writing(db):
                for file in sorted(batch, key=lambda file: file.time_ns):
                    _add(db, file)

    def _file(self, name: str) -> _File | None:
        """`None` if it is gone, or is no file."""
        path, log = self._path(name), CallLog()
        stamp = _stamp(path)
        try:
            if not stat.S_ISREG((status := os.stat(path)).st_mode):
                return None
            self._database.keep_as_private_as(status.st_mode)
            tear = read_into(log, path)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not os.path.lexists(path):
                return None
            # Another user, or a later try, may read it.
            return _File(
                name, _UNKNOWN, 0, f"Skipped a tape. Cannot read {name}: {error.strerror}."
            )
        except TapeError as error:
            problem = f"Skipped a tape. {str(error).replace(path, name, 1)}"
            header = facts_of_tape(log.id, log.metadata) if log.metadata else None
            return _File(name, stamp, status.st_mtime_ns, problem, header)
        return _File(
            name,
            _FINAL if is_recording(name) and not tear else stamp,
            time_of(log) if log.entries else status.st_mtime_ns,
            tear and tear.replace(path, name, 1),
            facts_of_tape(log.id, log.metadata),
            summary_of(log),
            words_of(log),
        )

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _batches(files: Iterator[_File]) -> Iterator[list[_File]]:
    """Files are read between transactions, so that other processes wait only briefly."""
    for first in files:
        batch, size = [first], len(first.words)
        for file in itertools.islice(files, _BATCH - 1):
            batch.append(file)
            if (size := size + len(file.words)) > _BATCH_CHARACTERS:
                break
        yield batch


@contextmanager
def _writing(db: Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _add(db: Connection, file: _File) -> None:
    name, tape, execute = os.fsencode(file.name), file.summary, db.execute
    if execute("SELECT 1 FROM files WHERE name = ?", (name,)).fetchall():
        return  # another process was first
    place = None if tape is None else _free_place(db, file.time_ns, name)
    problem = file.problem and json.dumps([file.time_ns, file.problem, file.facts])
    execute("INSERT INTO files VALUES (?, ?, ?, ?)", (name, file.stamp, place, problem))
    if tape is None:
        return
    error, duration = tape.error and storable(tape.error), float(tape.duration_ns)
    row = place, name, tape.status, error, duration, json.dumps(tape)
    execute("INSERT INTO tapes VALUES (?, ?, ?, ?, ?, ?)", row)
    facts = ((*fact, place) for fact in _facts(tape).items())
    db.executemany("INSERT INTO facts VALUES (?, ?, ?)", facts)
    execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (place, file.words))
    # To take a row out of `words`, SQLite must be given its text again.
    execute(
        "INSERT INTO packed_words VALUES (?, ?)", (place, zlib.compress(file.words.encode(), 1))
    )


def _free_place(db: Connection, time_ns: int, name: bytes) -> int:
    place, reach = max(0, min(time_ns, LATEST // 2)), 1
    while db.execute("SELECT 1 FROM tapes WHERE place = ?", (place,)).fetchall():
        place, reach = place + 1 + zlib.crc32(name) % reach, 2 * reach
    return place


def _forget(db: Connection, names: Iterable[str]) -> None:
    execute, had_words = db.execute, False
    for name in sorted(map(os.fsencode, names)):
        found = execute(
            "SELECT place, summary, text FROM files JOIN tapes USING (place)"
            " JOIN packed_words USING (place) WHERE files.name = ?",
            (name,),
        )
        for place, summary, packed in found.fetchall():
            facts = ((*fact, place) for fact in _facts(_summary(summary)).items())
            db.executemany("DELETE FROM facts WHERE (key, value, place) = (?, ?, ?)", facts)
            text, had_words = zlib.decompress(packed).decode(), True
            execute("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", (place, text))
            execute("DELETE FROM packed_words WHERE place = ?", (place,))
            execute("DELETE FROM tapes WHERE place = ?", (place,))
        execute("DELETE FROM files WHERE name = ?", (name,))
    if had_words:  # until this, they are only marked as deleted
        execute("INSERT INTO words (words) VALUES ('optimize')")


def _select(
    db: Connection, query: Query, since: int, until: int, size: int, oldest_first: bool
) -> list[Found]:
    """The tables that narrow a search most are read first, and the others row by row."""
    tables: list[tuple[str, str]] = []  # each with its column of places
    conditions: list[tuple[str, object]] = []
    facts = sorted(query.facts.items(), key=lambda fact: _commonness(db, *fact))
    for number, (key, value) in enumerate(facts):
        tables.append((f"facts f{number}", f"f{number}.place"))
        conditions += [(f"f{number}.key = ?", key), (f"f{number}.value = ?", value)]
    if query.text:
        is_first = not facts or _commonness(db, *facts[0]) > _FIRST_PAGE
        tables.insert(0 if is_first else len(tables), ("words", "words.rowid"))
        conditions.append(("words MATCH ?", matching(query.text)))
    tables.append(("tapes", "tapes.place"))
    place = tables[0][1]
    optional = {
        "status = ?": query.status,
        "error IN (SELECT value FROM json_each(?))": query.errors and json.dumps(query.errors),
        f"tapes.place IN ({_WITH_ANY_FACT})": None
        if query.any_of is None
        else json.dumps(query.any_of),
        "duration > ?": query.slower_than,
        f"{place} >= ?": since,
        f"{place} < ?": until,
    }
    conditions += [(test, value) for test, value in optional.items() if value is not None]
    tests = [*(f"{other} = {place}" for _, other in tables[1:]), *(test for test, _ in conditions)]
    order = "ASC" if oldest_first else "DESC"
    rows = db.execute(
        f"SELECT tapes.place, name, summary FROM {' CROSS JOIN '.join(name for name, _ in tables)}"
        f" WHERE {' AND '.join(tests)} ORDER BY {place} {order} LIMIT ?",
        [*(value for _, value in conditions), size],
    )
    return [Found(place, os.fsdecode(name), _summary(text)) for place, name, text in rows]


def _problems(db: Connection, query: Query) -> Iterator[Problem]:
    for (problem,) in db.execute(f"SELECT problem FROM files {_FLAWED}").fetchall():
        time_ns, text, facts = json.loads(problem)
        if facts is None or query.facts.items() <= facts.items():
            yield Problem(time_ns, text)


def _commonness(db: Connection, key: str, value: str) -> int:
    some = "SELECT count(*) FROM (SELECT 1 FROM facts WHERE key = ? AND value = ? LIMIT 1000)"
    return int(db.execute(some, (key, value)).fetchone()[0])


def _facts(tape: Summary) -> Facts:
    return facts_of_tape(tape.id, tape.metadata)


def _summary(text: str) -> Summary:
    return Summary(*json.loads(text))
