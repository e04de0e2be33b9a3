"""Writes a tape file."""

import dataclasses
import functools
import gzip
import json
import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgflux.basics.internal import atomic_write
from msgflux.errors import TapeError
from msgflux.records._entry import Entry, decisions_of, position_of
from msgflux.records._keys import placed
from msgflux.records._line import MAX_LINE, has_too_many_items
from msgflux.records._log import CallLog
from msgflux.runtime.internal import External, stored_label
from msgflux.values.internal import Packer, Policy, encode

FORMAT, VERSION = "msgflux.tape", 2
MAX_FILE = 512 * 2**20
MAX_FILE_ENTRIES = 1_000_000

_dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_REQUIRED = (
    *("id", "parent_id", "module_id", "name", "path", "status", "start_ns", "duration_ns"),
    *("inputs", "outputs"),
)
_EXTERNAL = tuple(field.name for field in dataclasses.fields(External))
_required_of = operator.attrgetter(*_REQUIRED)
_MISSING = {"$": "missing", "type": "object", "reason": "the call's values exceed 64 MiB"}
_TOO_LARGE = {"args": [_MISSING], "kwargs": [], "output": _MISSING}


def write_file(log: CallLog, path: str | os.PathLike[str]) -> None:
    with atomic_write(path, private=True) as file:
        if not os.fspath(path).lower().endswith(".gz"):
            file.writelines(file_lines(log))
            return
        with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
            for line in file_lines(log):
                packed.write(line)


def file_lines(log: CallLog) -> Iterator[bytes]:
    """Refuses whatever the reader would refuse, so that every file written can be opened."""
    entries, resumed, policy, size = list(log.entries), log.resumed, log.policy, 0
    header, count = _header(log, entries, resumed), len(entries) + len(resumed)
    rows, packer = [*_scrubbed(entries, policy), *_scrubbed(resumed, policy)], Packer()
    for fields in rows:
        if "values" in fields:
            values = fields["values"]
            # JSON takes at most twelve characters for one, so only large values need trying.
            fits = packer.size_of(values) < MAX_LINE // 24 or len(_dumps(fields)) < MAX_LINE
            fields["values"] = packer.pack(values if fits else _TOO_LARGE)
    for line in map(_dumps, (header, *rows)):
        size += len(line) + 1
        is_too_long = len(line) >= MAX_LINE or has_too_many_items(line)
        if is_too_long or size > MAX_FILE or count > MAX_FILE_ENTRIES:
            raise TapeError(
                f"The tape is too large to save: a file holds {MAX_FILE_ENTRIES:,} entries and "
                f"{MAX_FILE >> 20} MiB at most. Record less of the run, or leave values off."
            )
        yield line.encode("ascii") + b"\n"


def entry_line(entry: Entry, policy: Policy) -> str:
    """One entry that knows its key, as a line that needs no other. Its names are not redacted."""
    return _dumps(_fields(entry, policy) | _for_replay(entry, entry._key or ""))


def _header(log: CallLog, entries: list[Entry], resumed: list[Entry]) -> dict[str, Any]:
    optional = {
        "trimmed": log.trimmed,
        "resumed": len(resumed),
        "redacted_keys": log.values and sorted(log.policy.keys),
        "redacted_patterns": log.values and (log.lacks_patterns or log.policy.has_patterns),
    }
    return {
        "format": FORMAT,
        "version": VERSION,
        "id": log.id,
        "entries": len(entries),
        "dropped": log.dropped,
        "values": log.values,
        "metadata": _facts(log.metadata, log.policy),
        **_present(optional),
    }


def _scrubbed(entries: Iterable[Entry], policy: Policy) -> Iterator[dict[str, Any]]:
    """Each entry's fields. A name may be made from data, such as a URL, and paths repeat it."""
    scrub = functools.cache(policy.scrub)
    changed: dict[int | None, tuple[str, str]] = {}
    for entry, _, key in placed(entries):
        path = entry.path
        # The caller's part first, or the end of the path would be taken for more of its secret.
        if (above := changed.get(entry.parent_id)) and path.startswith(above[0]):
            path = above[1] + path.removeprefix(above[0])
        if (path := scrub(path)) != entry.path:
            changed[entry.id] = entry.path, path
        fields = _fields(entry, policy) | {"name": scrub(entry.name), "path": path}
        fields["inputs"] = [(scrub(name), *rest) for name, *rest in entry.inputs]
        if entry.params:
            fields["params"] = list(map(scrub, entry.params))
        # Only a replay needs these, and it needs values. A line that was read keeps its form.
        if key and entry._values is not None and entry._key != "":
            fields |= _for_replay(entry, key)
        yield fields


def _for_replay(entry: Entry, key: str) -> dict[str, object]:
    decisions, external = decisions_of(entry).copy(), entry._external
    if "failed" in decisions:
        decisions["failed"] = stored_label(decisions["failed"])
    fields = {
        "key": key,
        "decisions": decisions,
        "position": position_of(entry),
        "after_failure": entry._after_failure,
        "outlived": entry._outlived,
        "key_seed": entry._key_seed,
        "external": external and _present({name: getattr(external, name) for name in _EXTERNAL}),
    }
    return _present(fields)


def _present(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}


def _fields(entry: Entry, policy: Policy) -> dict[str, Any]:
    norm = entry.grad_norm
    optional = {
        "role": entry._role,
        "replayed": entry.replayed or None,
        "partial": entry._partial or None,
        "fate": entry._fate,
        "params": entry.params or None,
        "error": entry.error and entry.error._asdict(),
        "attributes": _facts(entry.attributes, policy) if entry.attributes else None,
        "grad_norm": norm if norm is None or math.isfinite(norm) else str(norm),
        "backward_ns": entry.backward_ns,
        "values": entry._values and entry._values.data,
    }
    fields = dict(zip(_REQUIRED, _required_of(entry), strict=True))
    return fields | {name: value for name, value in optional.items() if value is not None}


def _facts(facts: Mapping[Any, Any], policy: Policy) -> dict[str, Any]:
    return {policy.scrub(str(key)): encode(value, policy, key=key) for key, value in facts.items()}
