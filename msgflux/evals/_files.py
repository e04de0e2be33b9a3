"""A saved report. docs/reference/evaluation.md has the format."""

import dataclasses
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, ValidationError

from msgflux.basics.internal import atomic_create, atomic_write, make_private_folder, printable
from msgflux.errors import ArgumentError, TapeError
from msgflux.evals._case import Case, Cause, Role
from msgflux.evals._shelves import SavedShelf
from msgflux.values.internal import VERBATIM, InertDecoder, encode

FORMAT, VERSION = "msgflux.report", 1
_REPORT, _TAPES = "report.json", "tapes"
_TAPE_NAME = re.compile(r"^[0-9a-f]{32}\.jsonl\.gz$")
_SNAPSHOTS = ("metadata", "feedback")
_Seconds = Annotated[FiniteFloat, Field(ge=0)]


class _StoredCase(BaseModel):
    id: str
    metadata: dict[str, Any]
    feedback: dict[str, Any]
    score: FiniteFloat | None
    baseline: FiniteFloat | None
    error: str | None
    baseline_error: str | None
    stop: str | None
    cause: Cause | None
    path: str | None
    live_calls: NonNegativeInt
    baseline_live_calls: NonNegativeInt
    tokens: NonNegativeInt
    baseline_tokens: NonNegativeInt
    seconds: _Seconds
    baseline_seconds: _Seconds
    tapes: dict[Role, Annotated[str, Field(pattern=_TAPE_NAME)]]


class _StoredReport(BaseModel):
    notes: list[str]
    cases: list[_StoredCase]


def case_fields(case: Case) -> dict[str, Any]:
    """Its public fields, as JSON data."""
    names = (field.name for field in dataclasses.fields(case) if not field.name.startswith("_"))
    fields = {name: getattr(case, name) for name in names}
    for name in _SNAPSHOTS:
        fields[name] = {str(key): encode(one, VERBATIM) for key, one in fields[name].items()}
    return fields


def report_file(folder: str | os.PathLike[str]) -> str:
    return os.path.join(folder, _REPORT)


def tapes_folder(folder: str | os.PathLike[str]) -> str:
    return os.path.join(folder, _TAPES)


def is_report(folder: str | os.PathLike[str]) -> bool:
    with suppress(OSError), open(report_file(folder), "rb") as file:
        return FORMAT.encode() in file.read(200)
    return False


def check_target(folder: str | os.PathLike[str]) -> None:
    """Refuse a place where a report would replace other files, or mix its tapes with others."""
    path = Path(folder).expanduser()
    nearest = next(one for one in (path.absolute(), *path.absolute().parents) if one.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ArgumentError(f"{nearest} is no folder that you can write in. Name a new folder.")
    if not path.exists() or is_report(path):
        return
    # A save that was killed leaves only its tapes.
    others = path.rglob("[!.]*")
    if not all(one == path / _TAPES or _is_own_tape(one, path) for one in others):
        raise ArgumentError(f"{path} holds other files than a report's. Name a new folder.")


def _is_own_tape(file: Path, folder: Path) -> bool:
    return file.parent == folder / _TAPES and _TAPE_NAME.match(file.name) is not None


def write_report(folder: str | os.PathLike[str], cases: Sequence[Case], notes: list[str]) -> None:
    """The tapes first, so that a reader finds the earlier report or this one, whole."""
    check_target(folder)
    path = Path(folder).expanduser().absolute()
    earlier = _tapes_of(path) if is_report(path) else set()
    for one in (path, path / _TAPES):
        make_private_folder(str(one))
    for case in cases:
        for name in case._files.values():
            if not (target := path / _TAPES / name).exists():
                atomic_create(str(target), case._shelf.read(name))
        earlier -= {*case._files.values()}
    rows = [case_fields(case) | {"tapes": case._files} for case in cases]
    report = {"format": FORMAT, "version": VERSION, "notes": notes, "cases": rows}
    with atomic_write(path / _REPORT, private=True) as file:
        file.write(json.dumps(report, indent=1).encode() + b"\n")
    for name in earlier:
        (path / _TAPES / name).unlink(missing_ok=True)


def _tapes_of(folder: Path) -> set[str]:
    with suppress(TapeError):
        return {name for case in read_report(folder)[0] for name in case._files.values()}
    return set()


def read_report(folder: str | os.PathLike[str]) -> tuple[list[Case], list[str]]:
    path = Path(folder).expanduser().absolute()
    try:
        stored = _checked(json.loads((path / _REPORT).read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        raise TapeError(
            f"{path} holds no report. Give the folder that Report.save or `msgflux eval -o` wrote."
        ) from None
    except (ValueError, RecursionError) as error:
        raise TapeError(f"Cannot read {path / _REPORT}: {error}") from None
    tapes, decode, cases = SavedShelf(tapes_folder(path)), InertDecoder(), []
    for fields in map(dict, stored.cases):
        for name in _SNAPSHOTS:
            fields[name] = {key: decode(one) for key, one in fields[name].items()}
        cases.append(Case(_files=fields.pop("tapes"), _shelf=tapes, **fields))
    return cases, stored.notes


def _checked(data: object) -> _StoredReport:
    match data:
        case {"format": "msgflux.report", "version": int(version)} if version > VERSION:
            raise ValueError(
                f"it has version {version}, but this msgflux reads up to {VERSION}. Upgrade it."
            )
        case {"format": "msgflux.report", "version": int()}:
            try:
                return _StoredReport.model_validate(data)
            except ValidationError as error:
                where = printable(".".join(map(str, error.errors()[0]["loc"])))[:100]
                raise ValueError(f"{where} is damaged. Copy the folder again.") from None
    raise ValueError("it is no msgflux report. Give a folder that Report.save wrote.")
