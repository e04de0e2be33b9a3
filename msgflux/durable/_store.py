"""Every statement on runs, the same for both databases. docs/reference/durable.md has the tables.

A run's `due` is when a worker should take it: the end of its lease, or of its first timer. Each
write begins by updating the run's row, which locks it until the commit.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from msgflux.durable._database import Transaction
from msgflux.errors import RunError, UnknownRunError

Status = Literal["running", "waiting", "ok", "error", "cancelled", "halted"]
STATUSES: tuple[Status, ...] = get_args(Status)

_ONE = "name = ? AND id = ?"
_OPEN_WAITS = "FROM msgflux_waits WHERE run = ? AND open = 1"


class Key(NamedTuple):
    """Which run: its pipeline's name, and its id."""

    name: str
    id: str

    def __str__(self) -> str:
        return f"The run {self.id!r} of {self.name}"


class Wait(NamedTuple):
    """A question or a timer. `data` is `None` for a timer, and `data` and `reply` are JSON."""

    id: str
    path: str
    data: str | None
    due: float | None
    reply: str | None


class Row(NamedTuple):
    """What is known of a run without its calls.

    Attributes:
        seed: Random. It ties the run to its calls and waits, and seeds its idempotency keys.
        metadata: A snapshot, as JSON.
        outcome: The snapshot of its result or error, or of why it halted.
        waits: What it is waiting for.
    """

    name: str
    id: str
    seed: str
    status: Status
    began: float
    metadata: str
    outcome: str | None
    waits: Sequence[Wait]


class Claim(NamedTuple):
    """The right to go on with a run.

    Attributes:
        owner: Random. Every write must show it.
        crashes: How many owners in a row have died on it without getting any further.
        lines: Its calls so far.
    """

    key: Key
    seed: str
    owner: str
    crashes: int
    lines: Sequence[str]


class Changes(NamedTuple):
    """What an owner has to store.

    Attributes:
        lines: By id, the calls that have changed.
        ended_waits: The calls among those that no longer wait.
        advances: Whether one of the calls is new to the run, or is external and has ended.
    """

    lines: Mapping[int, str]
    ended_waits: Sequence[int] = ()
    advances: bool = False


def token() -> str:
    return os.urandom(16).hex()


def create(
    tx: Transaction, key: Key, lease: float, inputs: str, metadata: str, root: str
) -> Claim | None:
    """Make the run and own it. `None` if it is there already, with these inputs."""
    claim = Claim(key, token(), token(), 0, [root])
    if tx.execute(
        "INSERT INTO msgflux_runs VALUES (?, ?, ?, 'running', ?, ?, ?, 0, ?, ?, NULL) "
        "ON CONFLICT DO NOTHING RETURNING 1",
        (*key, claim.seed, tx.now, tx.now + lease, claim.owner, inputs, metadata),
    ):
        _write_calls(tx, claim, {1: root})
        return claim
    if tx.execute(f"SELECT 1 FROM msgflux_runs WHERE {_ONE} AND inputs != ?", (*key, inputs)):
        raise RunError(f"{key} was started with other arguments. Give this one an id of its own.")
    return None


def claim(tx: Transaction, key: Key, lease: float) -> Claim | None:
    """Own the run, if it is due."""
    owner = token()
    found = tx.execute(
        "UPDATE msgflux_runs SET status = 'running', due = ?, owner = ?, "
        "crashes = crashes + CASE WHEN owner IS NULL THEN 0 ELSE 1 END "
        f"WHERE {_ONE} AND due <= ? RETURNING seed, crashes",
        (tx.now + lease, owner, *key, tx.now),
    )
    return next((Claim(key, seed, owner, n, lines(tx, seed)) for seed, n in found), None)


def write(tx: Transaction, claim: Claim, lease: float, changes: Changes) -> bool:
    """Store what an owner has, and renew its lease. False if it may start nothing more.

    Past its lease, or once the run is cancelled, it still stores what came of its effects, for as
    long as no one else has taken the run.
    """
    found = tx.execute(
        "UPDATE msgflux_runs SET due = CASE WHEN due > ? THEN ? ELSE due END, "
        f"crashes = crashes * ? WHERE {_ONE} AND owner = ? RETURNING due",
        (tx.now, tx.now + lease, int(not changes.advances), *claim.key, claim.owner),
    )
    if found:
        _write_calls(tx, claim, changes.lines)
        for call in changes.ended_waits:
            sql = "UPDATE msgflux_waits SET open = 0 WHERE run = ? AND call = ?"
            tx.execute(sql, (claim.seed, call))
    return any(due is not None and due > tx.now for (due,) in found)


def leave(
    tx: Transaction,
    claim: Claim,
    changes: Changes,
    status: Status,
    outcome: str | None,
    waiting: Sequence[int],
) -> None:
    """Give the run up. One that is left running is due at once, and so is one with a new reply."""
    if not tx.execute(
        f"UPDATE msgflux_runs SET owner = NULL WHERE {_ONE} AND owner = ? RETURNING 1",
        (*claim.key, claim.owner),
    ):
        return
    _write_calls(tx, claim, changes.lines)
    due = tx.now if status == "running" else None
    if status != "running":
        tx.execute("UPDATE msgflux_waits SET open = 0 WHERE run = ? AND open = 1", [claim.seed])
    if status == "waiting":
        for call in waiting:
            sql = "UPDATE msgflux_waits SET open = 1 WHERE run = ? AND call = ?"
            tx.execute(sql, (claim.seed, call))
        sql = f"SELECT min(CASE WHEN reply IS NULL THEN due ELSE ? END) {_OPEN_WAITS}"
        [(due,)] = tx.execute(sql, (tx.now, claim.seed))
    tx.execute(
        "UPDATE msgflux_runs SET status = ?, due = ?, outcome = ?, crashes = crashes * ? "
        f"WHERE {_ONE} AND status = 'running'",
        (status, due, outcome, int(status == "running"), *claim.key),
    )


def wait(
    tx: Transaction, claim: Claim, call: int, path: str, data: str | None, seconds: float | None
) -> tuple[str | None, float | None] | None:
    """A call's reply, and the seconds that are left. `None` if the run has another owner.

    A call that had stopped waiting, as at its timeout, starts its time afresh.
    """
    if not _lock_as_owner(tx, claim):
        return None
    [(reply, due)] = tx.execute(
        "INSERT INTO msgflux_waits AS w VALUES (?, ?, ?, ?, ?, ?, NULL, 1) ON CONFLICT (run, call) "
        "DO UPDATE SET open = 1, due = CASE WHEN w.open = 1 OR w.data IS NULL THEN w.due "
        "ELSE excluded.due END RETURNING reply, due",
        (claim.seed, call, token(), path, data, None if seconds is None else tx.now + seconds),
    )
    return reply, None if due is None else due - tx.now


def take_back(tx: Transaction, claim: Claim, call: int) -> None:
    """Forget a call's reply."""
    if _lock_as_owner(tx, claim):
        sql = "UPDATE msgflux_waits SET reply = NULL WHERE run = ? AND call = ?"
        tx.execute(sql, (claim.seed, call))


def question(tx: Transaction, key: Key, id: str) -> Wait:
    found = tx.execute(
        "SELECT id, path, data, due, reply FROM msgflux_waits "
        "WHERE run = ? AND id = ? AND data IS NOT NULL",
        (_seed(tx, key), id),
    )
    if not found:
        raise UnknownRunError(f"{key} has no question {id!r}. Take the id from run.questions.")
    return Wait(*found[0])


def reply(tx: Transaction, key: Key, id: str, value: str) -> str:
    """Store a reply, unless there is one. Gives the one that stands."""
    seed, status = _lock(tx, key)
    asked = question(tx, key, id)
    if asked.reply is not None:
        return asked.reply
    is_open = tx.execute(f"SELECT 1 {_OPEN_WAITS} AND id = ?", (seed, id))
    if asked.due is not None and asked.due <= tx.now:
        raise RunError(f"{key} no longer waits for this reply, as its time is up.")
    if not is_open or status not in ("running", "waiting"):
        raise RunError(f"{key} no longer waits for this reply. Its status is {status!r}.")
    tx.execute("UPDATE msgflux_waits SET reply = ? WHERE run = ? AND id = ?", (value, seed, id))
    tx.execute(
        f"UPDATE msgflux_runs SET due = ? WHERE {_ONE} AND status = 'waiting'", (tx.now, *key)
    )
    return value


def reopen(tx: Transaction, key: Key) -> None:
    """Make a run that failed or halted due."""
    if _lock(tx, key)[1] == "cancelled":
        raise RunError(f"{key} was cancelled. Start a new one, with another id.")
    tx.execute(
        "UPDATE msgflux_runs SET status = 'running', due = ?, outcome = NULL, crashes = 0 "
        f"WHERE {_ONE} AND status IN ('error', 'halted')",
        (tx.now, *key),
    )


def cancel(tx: Transaction, key: Key) -> None:
    if _lock(tx, key)[1] != "ok":
        sql = "UPDATE msgflux_runs SET status = 'cancelled', due = NULL, outcome = NULL"
        tx.execute(f"{sql} WHERE {_ONE}", key)


def delete(tx: Transaction, key: Key) -> None:
    seed, status = _lock(tx, key)
    if status in ("running", "waiting"):
        raise RunError(f"{key} is still {status}. Cancel it first.")
    tx.execute(f"DELETE FROM msgflux_runs WHERE {_ONE}", key)
    for table in "msgflux_calls", "msgflux_waits":
        tx.execute(f"DELETE FROM {table} WHERE run = ?", [seed])


def due_ids(tx: Transaction, name: str, most: int, most_suspects: int) -> dict[str, bool]:
    """Each with whether it is a suspect: two owners in a row have died on it."""
    sql = "SELECT id FROM msgflux_runs WHERE name = ? AND due <= ? AND {} ORDER BY due LIMIT ?"
    return {
        id: is_suspect
        for is_suspect, limit in ((False, most), (True, most_suspects))
        for (id,) in tx.execute(
            sql.format("crashes > 0" if is_suspect else "crashes = 0"), (name, tx.now, limit)
        )
    }


def state(tx: Transaction, key: Key) -> tuple[Status, bool]:
    """Its status, and whether it is due."""
    for status, due in tx.execute(f"SELECT status, due FROM msgflux_runs WHERE {_ONE}", key):
        return status, due is not None and due <= tx.now
    raise _unknown(key)


def rows(tx: Transaction, /, **equal: str | None) -> list[Row]:
    """The runs with this name, id or status, oldest first. `None` stands for any."""
    given = {column: value for column, value in equal.items() if value is not None}
    where = " AND ".join([*(f"r.{column} = ?" for column in given), "1 = 1"])
    waits: dict[str, list[Wait]] = defaultdict(list)
    for seed, *wait in tx.execute(
        "SELECT w.run, w.id, w.path, w.data, w.due, w.reply FROM msgflux_runs r "
        f"JOIN msgflux_waits w ON w.run = r.seed WHERE {where} AND w.open = 1 AND w.reply IS NULL "
        "AND r.status IN ('running', 'waiting') ORDER BY w.call",
        [*given.values()],
    ):
        waits[seed].append(Wait(*wait))
    found = tx.execute(
        "SELECT name, id, seed, status, began, metadata, outcome FROM msgflux_runs r "
        f"WHERE {where} ORDER BY began, id",
        [*given.values()],
    )
    return [Row._make((*row, waits.get(row[2], ()))) for row in found]


def whole(tx: Transaction, key: Key) -> tuple[Row, list[str]]:
    for row in rows(tx, name=key.name, id=key.id):
        return row, lines(tx, row.seed)
    raise _unknown(key)


def lines(tx: Transaction, seed: str) -> list[str]:
    sql = "SELECT line FROM msgflux_calls WHERE run = ? ORDER BY call"
    return [line for (line,) in tx.execute(sql, [seed])]


def _write_calls(tx: Transaction, claim: Claim, changed: Mapping[int, str]) -> None:
    for call, line in changed.items():
        tx.execute(
            "INSERT INTO msgflux_calls VALUES (?, ?, ?) "
            "ON CONFLICT (run, call) DO UPDATE SET line = excluded.line",
            (claim.seed, call, line),
        )


def _seed(tx: Transaction, key: Key) -> str:
    for (seed,) in tx.execute(f"SELECT seed FROM msgflux_runs WHERE {_ONE}", key):
        return str(seed)
    raise _unknown(key)


def _lock(tx: Transaction, key: Key) -> tuple[str, Status]:
    sql = f"UPDATE msgflux_runs SET owner = owner WHERE {_ONE} RETURNING seed, status"
    for seed, status in tx.execute(sql, key):
        return seed, status
    raise _unknown(key)


def _lock_as_owner(tx: Transaction, claim: Claim) -> bool:
    sql = f"UPDATE msgflux_runs SET owner = owner WHERE {_ONE} AND owner = ? RETURNING 1"
    return bool(tx.execute(sql, (*claim.key, claim.owner)))


def _unknown(key: Key) -> UnknownRunError:
    return UnknownRunError(
        f"{key.name} has no run {key.id!r}. Check the id, and the pipeline's name."
    )
