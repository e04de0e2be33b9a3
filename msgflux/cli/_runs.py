"""`msgflux runs`: the durable runs in a database, which it only reads."""

import json
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgflux.basics.internal import choice, printable
from msgflux.bridge.internal import run_on_loop
from msgflux.cli._console import print_lines, print_notice
from msgflux.durable.internal import STATUSES, Database, Row, rows, run_of
from msgflux.errors import ArgumentError
from msgflux.tape.internal import log_of
from msgflux.values.internal import DEFAULT_POLICY, Decoder, describe, encode, text_excerpt
from msgflux.views.internal import tree

_SHOWN = 200  # characters of a question's data
_SHOWN_OF_ERRORS = 600


def list_runs(address: str, name: str | None, status: str | None, as_json: bool) -> None:
    if status is not None:
        choice("--status", status, STATUSES)
    database = Database(address, create=False)
    found = [_summary(database, row) for row in _rows(database, name=name, status=status)]
    if as_json:
        print_lines(json.dumps(found, indent=2).split("\n"))
        return
    columns = "name", "id", "status", "began"
    widths = {key: max((len(one[key]) for one in found), default=0) for key in columns}
    heads = ("  ".join(one[key].ljust(widths[key]) for key in columns) for one in found)
    lines = [f"{head}  {_reason(one)}".rstrip() for head, one in zip(heads, found, strict=True)]
    print_lines(map(printable, lines) if lines else ["There are no such runs."])


def show_run(address: str, name: str | None, id: str, output: str | None) -> None:
    database = Database(address, create=False)
    found = _rows(database, name=name, id=id)
    if not found:
        raise ArgumentError(f"{database} has no run {id!r}. Leave the id out to list them.")
    if len(found) > 1:
        names = ", ".join(row.name for row in found)
        raise ArgumentError(f"{names} each have a run {id!r}. Choose one with --name.")
    tape = run_of(database, found[0], None, Decoder({}), None).tape
    if output is None:
        print_lines(tree(log_of(tape), unfold=True, details=False))
    elif output.lower().endswith((".jsonl", ".jsonl.gz")):
        tape.save(output)
        print_notice(f"wrote {output}")
    else:  # and it must never be the database
        raise ArgumentError("A tape's name ends in .jsonl or .jsonl.gz. Give --output such a name.")


def _rows(database: Database, **equal: str | None) -> list[Row]:
    return run_on_loop(partial(database.run, partial(rows, **equal)), "msgflux runs")


def _summary(database: Database, row: Row) -> dict[str, Any]:
    """Redacted, as a tape would be."""
    run, policy = run_of(database, row, None, Decoder({}), None), DEFAULT_POLICY
    questions = [
        {"id": one.id, "path": one.path, "data": encode(one.data, policy)} for one in run.questions
    ]
    due = min((wait.due for wait in row.waits if wait.due is not None), default=None)
    error = run.error and f"{type(run.error).__name__}: {run.error}"
    return {
        "name": row.name,
        "id": policy.scrub(row.id),
        "status": row.status,
        "began": _time(row.began),
        "questions": questions,
        "until": None if due is None else _time(due),
        "error": error and text_excerpt(error, policy, _SHOWN_OF_ERRORS),
    }


def _reason(summary: dict[str, Any]) -> str:
    parts = [f"{one['path']} asks {describe(one['data'], _SHOWN)}" for one in summary["questions"]]
    until = summary["until"] and f"until {summary['until']}"
    return "; ".join(filter(None, [*parts, until, summary["error"]]))


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(min(seconds, 2**37), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
