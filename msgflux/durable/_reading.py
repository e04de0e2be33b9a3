"""From what the database holds to runs and their tapes."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from msgflux.bridge.internal import refuse_to_stall, run_on_loop
from msgflux.durable import _store as store
from msgflux.durable._database import Database
from msgflux.durable._journal import log_of
from msgflux.durable._run import Details, Question, Run, new_run
from msgflux.durable._store import Row
from msgflux.errors import JournalError
from msgflux.records import Entry
from msgflux.records.internal import CallLog, Values, is_open, values_of
from msgflux.tape import Tape
from msgflux.tape.internal import log_of as log_of_tape
from msgflux.values import Redactor
from msgflux.values.internal import text_excerpt

Decode = Callable[[Any], Any]

_LONGEST_MESSAGE = 2_000


def run_of(
    database: Database,
    row: Row,
    lines: Sequence[str] | None,
    decode: Decode,
    redact: Redactor | None,
) -> Run:
    """Without `lines`, the calls are read if the tape is asked for."""

    def read(text: str | None) -> Any:
        try:
            return None if text is None else decode(json.loads(text))
        except ValueError as error:
            message = f"The run {row.id!r} in {database} is damaged. Restore the database."
            raise JournalError(message) from error

    def read_tape() -> Tape:
        if lines is not None:
            return _tape(row, lines, decode, redact)
        refuse_to_stall("Reading the tape of a run from find", "(await runs.aget(run.id)).tape")
        work = partial(store.whole, key=store.Key(row.name, row.id))
        return _tape(*run_on_loop(partial(database.run, work), "Reading a tape"), decode, redact)

    outcome, is_ok = read(row.outcome), row.status == "ok"
    questions = tuple(Question(w.id, w.path, read(w.data)) for w in row.waits if w.data is not None)
    metadata = MappingProxyType(read(row.metadata))
    details = Details(None if is_ok else outcome, questions, metadata, read_tape)
    return new_run(row.id, row.status, outcome if is_ok else None, details)


def _tape(row: Row, lines: Sequence[str], decode: Decode, redact: Redactor | None) -> Tape:
    tape = Tape(values=True, redact=redact)
    log = log_of_tape(tape)
    log.close()
    log.id, log.metadata = row.seed, log.snapshots.plain(decode(json.loads(row.metadata)))
    for whole in log_of(row.seed, lines).entries:
        entry = log.by_id[whole.id] = _redacted(whole, log, decode)
        parent = log.by_id.get(entry.parent_id or 0)
        has_ended = (
            row.status not in ("running", "waiting") if parent is None else not is_open(parent)
        )
        if is_open(entry) and has_ended:
            entry.status = "cancelled"
        log.entries.append(entry)
    return tape


def _redacted(entry: Entry, log: CallLog, decode: Decode) -> Entry:
    whole, snapshots = values_of(entry), log.snapshots
    names = tuple(spec.name for spec in entry.inputs)
    args, kwargs = tuple(decode(whole["args"])), dict(decode(whole["kwargs"]))
    values = snapshots.arguments(names, args, kwargs)
    for name in whole.keys() & {"output", "error", "settings", "metadata"}:
        values[name] = snapshots.of(decode(whole[name]))
    if "events" in whole:
        values["events"] = [[n, type, snapshots.of(decode(e))] for n, type, e in whole["events"]]
    if "changed" in whole:
        labels = dict(enumerate(names))
        values["changed"] = [
            [name, snapshots.of(decode(value), labels.get(name, name))]
            for name, value in whole["changed"]
        ]
    error = entry.error
    if error is not None and error.message is not None:
        error = error._replace(message=text_excerpt(error.message, log.policy, _LONGEST_MESSAGE))
    attributes = snapshots.plain(entry.attributes)
    return dataclasses.replace(
        entry, error=error, attributes=attributes, _values=Values(values, log.classes)
    )
