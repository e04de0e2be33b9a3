"""Makes the index follow the folder's files."""

import itertools
import json
import os
import stat
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from sqlite3 import Connection
from typing import NamedTuple

from msgflux.basics.internal import encodable
from msgflux.errors import TapeError
from msgflux.records.internal import DURABLE_RUN, CallLog, read_into
from msgflux.store._facts import Facts, facts_of_tape
from msgflux.store._folder import is_recording, is_tape_name, time_of
from msgflux.store._query import LATEST
from msgflux.store._schema import FLAWED, facts_in, summary_in
from msgflux.store._words import words_of
from msgflux.views.internal import Summary, summary_of

_FINAL, _UNKNOWN = "final", "unknown"  # stamps: of a whole recording, and of a file never opened
_SETTLED = 2  # seconds; two changes to a folder within this time may leave it with one stamp
_TRUSTED = 60  # seconds; a file that is written in place, or a bucket, changes no folder's stamp
_BATCH, _BATCH_CHARACTERS = 1_000, 16 * 2**20


class _File(NamedTuple):
    """A file that has been read. One that is cut short has both a problem and a summary."""

    name: bytes
    stamp: str
    time_ns: int
    problem: str | None
    facts: Facts | None = None
    summary: Summary | None = None
    words: str = ""


def refresh(db: Connection, folder: str, before_reading: Callable[[int], None]) -> None:
    """While the folder has not changed, only its flawed files are looked at.

    `before_reading` is given the mode of each file that is about to be indexed.
    """
    now, status = time.time(), os.stat(folder)
    stamp = f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
    fresh = "SELECT 1 FROM scan WHERE stamp = ? AND ? BETWEEN time AND time + ?"
    is_fresh = bool(db.execute(fresh, (stamp, now, _TRUSTED)).fetchall())
    # The index before the folder, or a tape that another process adds would seem to be gone.
    known = dict[bytes, str](db.execute(f"SELECT name, stamp FROM files {FLAWED * is_fresh}"))
    names = set(known if is_fresh else os.listdir(os.fsencode(folder)))
    may_differ = (name for name, old in known.items() if old != _FINAL and name in names)
    changed = {name for name in may_differ if _stamp(_path(folder, name)) != known[name]}
    if stale := changed | (known.keys() - names):
        with _writing(db):
            _forget(db, stale)
    new = {name for name in names.difference(known) if is_tape_name(os.fsdecode(name))}
    files = (_file(folder, name, before_reading) for name in sorted(changed | new))
    for batch in _batches(filter(None, files)):
        with _writing(db):
            for file in sorted(batch, key=lambda file: file.time_ns):
                _add(db, file)
    if not is_fresh and now - max(status.st_mtime, status.st_ctime) > _SETTLED:
        db.execute("REPLACE INTO scan (rowid, stamp, time) VALUES (1, ?, ?)", (stamp, now))


def _file(folder: str, name: bytes, before_reading: Callable[[int], None]) -> _File | None:
    """`None` if it is gone, or is no file. A problem has no folder, since that may move."""
    path, shown, log = _path(folder, name), os.fsdecode(name), CallLog()
    stamp = _stamp(path)
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            return None
        before_reading(status.st_mode)
        tear = read_into(log, path)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not os.path.lexists(path):
            return None
        # Another user, or a later try, may read it.
        return _File(name, _UNKNOWN, 0, f"Skipped a tape. Cannot read {shown}: {error.strerror}.")
    except TapeError as error:
        problem = f"Skipped a tape. {str(error).replace(path, shown, 1)}"
        header = facts_of_tape(log.id, log.metadata) if log.metadata else None
        return _File(name, stamp, status.st_mtime_ns, problem, header)
    return _File(
        name,
        _FINAL if is_recording(shown) and not tear else stamp,
        time_of(log) if log.entries else status.st_mtime_ns,
        tear and tear.replace(path, shown, 1),
        facts_of_tape(log.id, log.metadata),
        summary_of(log),
        words_of(log),
    )


def _path(folder: str, name: bytes) -> str:
    return os.path.join(folder, os.fsdecode(name))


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
    name, tape, execute = file.name, file.summary, db.execute
    if execute("SELECT 1 FROM files WHERE name = ?", (name,)).fetchall():
        return  # another process was first
    place = None if tape is None else _free_place(db, file.time_ns, name)
    problem = file.problem and json.dumps([file.time_ns, file.problem, file.facts])
    execute("INSERT INTO files VALUES (?, ?, ?, ?)", (name, file.stamp, place, problem))
    if tape is None:
        return
    error, duration = tape.error and encodable(tape.error), float(tape.duration_ns)
    run = (
        json.dumps([tape.name, tape.metadata[DURABLE_RUN]])
        if DURABLE_RUN in tape.metadata
        else None
    )
    row = place, name, tape.status, error, duration, run, json.dumps(tape)
    execute("INSERT INTO tapes VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    facts = ((*fact, place) for fact in facts_in(tape).items())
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


def _forget(db: Connection, names: Iterable[bytes]) -> None:
    execute, had_words = db.execute, False
    for name in sorted(names):
        found = execute(
            "SELECT place, summary, text FROM files JOIN tapes USING (place)"
            " JOIN packed_words USING (place) WHERE files.name = ?",
            (name,),
        )
        for place, summary, packed in found.fetchall():
            facts = ((*fact, place) for fact in facts_in(summary_in(summary)).items())
            db.executemany("DELETE FROM facts WHERE (key, value, place) = (?, ?, ?)", facts)
            text, had_words = zlib.decompress(packed).decode(), True
            execute("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", (place, text))
            execute("DELETE FROM packed_words WHERE place = ?", (place,))
            execute("DELETE FROM tapes WHERE place = ?", (place,))
        execute("DELETE FROM files WHERE name = ?", (name,))
    if had_words:  # until this, they are only marked as deleted
        execute("INSERT INTO words (words) VALUES ('optimize')")
