"""Searches the index of a folder's tapes, which holds nothing that the files do not."""

import heapq
import json
import os
from collections.abc import Callable, Iterable, Iterator
from sqlite3 import Connection
from typing import NamedTuple, TypeVar

from msgflux.errors import ArgumentError
from msgflux.store._database import Database
from msgflux.store._facts import Facts
from msgflux.store._query import Query
from msgflux.store._refresh import refresh
from msgflux.store._schema import FLAWED, SCHEMA, VERSION, facts_in, summary_in
from msgflux.store._words import matching
from msgflux.views.internal import Summary

T = TypeVar("T")

_WITH_ANY_FACT = """
SELECT place FROM json_each(?) fact CROSS JOIN facts
WHERE facts.key = json_extract(fact.value, '$[0]')
AND facts.value = json_extract(fact.value, '$[1]')
"""
_NOT_WOKEN_SINCE = """
(status != 'waiting' OR NOT EXISTS (
    SELECT 1 FROM tapes later WHERE later.run = tapes.run AND later.place > tapes.place
))"""
_FIRST_PAGE, _LARGEST_PAGE = 64, 16_384


class Found(NamedTuple):
    """A tape in the index. `name` is that of its file."""

    place: int
    name: str
    summary: Summary

    @property
    def facts(self) -> Facts:
        return facts_in(self.summary)


class Problem(NamedTuple):
    """Why a file, or the end of one, cannot be read."""

    place: int
    text: str


def database_of(folder: str) -> Database:
    return Database(folder, SCHEMA, VERSION)


class Index:
    """It is refreshed once, at its first use, so each request makes its own."""

    def __init__(self, folder: str, database: Database) -> None:
        self.folder, self._database = folder, database
        self._refreshed: list[object] = []  # identities, since the database may be made again

    def search(self, query: Query, *, oldest_first: bool = False) -> Iterator[Found | Problem]:
        """The tapes, and among them the flawed files that might have matched.

        It leaves `has_feedback` aside, and holds no lock while its caller works.
        """

        def page(since: int, until: int, size: int) -> list[Found]:
            return self._read(lambda db: _select(db, query, since, until, size, oldest_first))

        def pages(found: list[Found]) -> Iterator[Found]:
            since, until, size = query.since, query.until, _FIRST_PAGE
            yield from found
            while len(found) == size:
                last, size = found[-1].place, min(4 * size, _LARGEST_PAGE)
                since, until = (last + 1, until) if oldest_first else (since, last)
                yield from (found := page(since, until, size))

        first = page(query.since, query.until, _FIRST_PAGE)
        problems = self._read(lambda db: sorted(_problems(db, query), reverse=not oldest_first))
        parts: list[Iterable[Found | Problem]] = [problems, pages(first)]
        return heapq.merge(*parts, key=lambda one: one.place, reverse=not oldest_first)

    def place_of(self, name: str) -> int | None:
        select = "SELECT place FROM files WHERE name = ?"
        rows = self._read(lambda db: db.execute(select, (os.fsencode(name),)).fetchall())
        return rows[0][0] if rows else None

    def _read(self, select: Callable[[Connection], T]) -> T:
        def work(db: Connection) -> T:
            identity = db.execute("SELECT * FROM identity").fetchall()
            if identity not in self._refreshed:
                refresh(db, self.folder, self._database.keep_as_private_as)
                self._refreshed.append(identity)
            return select(db)

        try:
            return self._database.use(work)
        except (FileNotFoundError, NotADirectoryError):
            raise ArgumentError(
                f"{self.folder} is not a folder. Give the one that the tapes are in; for a single "
                "file, use Tape.load."
            ) from None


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
    tests += [_NOT_WOKEN_SINCE] * query.latest_wakes
    order = "ASC" if oldest_first else "DESC"
    rows = db.execute(
        f"SELECT tapes.place, name, summary FROM {' CROSS JOIN '.join(name for name, _ in tables)}"
        f" WHERE {' AND '.join(tests)} ORDER BY {place} {order} LIMIT ?",
        [*(value for _, value in conditions), size],
    )
    return [Found(place, os.fsdecode(name), summary_in(text)) for place, name, text in rows]


def _problems(db: Connection, query: Query) -> Iterator[Problem]:
    for (problem,) in db.execute(f"SELECT problem FROM files {FLAWED}").fetchall():
        time_ns, text, facts = json.loads(problem)
        if facts is None or query.facts.items() <= facts.items():
            yield Problem(time_ns, text)


def _commonness(db: Connection, key: str, value: str) -> int:
    some = "SELECT count(*) FROM (SELECT 1 FROM facts WHERE key = ? AND value = ? LIMIT 1000)"
    return int(db.execute(some, (key, value)).fetchone()[0])
