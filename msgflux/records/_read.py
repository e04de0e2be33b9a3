"""Reads a tape file, which may be damaged or may be no tape at all."""

import gzip
import io
import itertools
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, cast

from msgflux.errors import TapeError
from msgflux.records._entry import Entry, ErrorSummary, Values
from msgflux.records._line import MAX_LINE, NotJson, parse
from msgflux.records._log import CallLog
from msgflux.records._write import FORMAT, MAX_FILE, MAX_FILE_ENTRIES, VERSION
from msgflux.runtime.internal import Decisions, External, Position, PositionKind
from msgflux.values import Spec
from msgflux.values.internal import InertDecoder, Unpacker

_MAX_LINES = 3 * MAX_FILE_ENTRIES  # blank ones too
_NO_TAPE = "it is no msgflux tape. Give a file that Tape.save or the flight recorder wrote"
_decode = InertDecoder()


def read_into(
    log: CallLog,
    path: str | os.PathLike[str],
    data: bytes | None = None,
    *,
    header_only: bool = False,
) -> str | None:
    """Returns a warning if the file is cut short. `data` is its content, if that is at hand."""
    with open(path, "rb") if data is None else io.BufferedReader(io.BytesIO(data)) as file:
        reader = _Reader(file, os.fstat(file.fileno()).st_size if data is None else len(data))
        try:
            recorded, resumed = reader.header(log)
            if header_only:
                return None
            log.by_id = reader.entries(recorded)
            log.entries, log.resumed = [*log.by_id.values()], [*reader.entries(resumed).values()]
            reader.end(expected := recorded + resumed)
        except TapeError as error:
            where = f", line {reader.number}" if reader.number > 1 else ""
            raise TapeError(f"Cannot read {os.fspath(path)}{where}: {error}") from None
    for entry in log.entries:
        if entry._values is not None:
            entry._values.classes = log.classes
    if lost := expected - len(log.entries) - len(log.resumed):
        log.dropped += lost
        return f"{os.fspath(path)} is cut short: {lost} of its {expected} entries are lost."
    return None


class _Reader:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self.number = 0
        self._file, self._size = file, size
        self._lines = self._read_lines()
        self._unpacker: Unpacker | None = None

    def header(self, log: CallLog) -> tuple[int, int]:
        """Fill in the tape's own fields, and say how many recorded and resumed entries follow."""
        if (line := next(self._lines, None)) is None:
            raise TapeError("it is empty. Save or copy the tape again.")
        try:
            fields = parse(line) if FORMAT in line else None  # other JSON may fill the memory
        except NotJson:
            fields = None
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise TapeError(f"{_NO_TAPE}, with one JSON object on each line.")
        version = fields.get("version")
        if type(version) is not int or version < 1:
            raise TapeError("its version is missing or damaged.")
        if version > VERSION:
            raise TapeError(
                f"it has version {version}, but this msgflux reads up to {VERSION}. Upgrade it."
            )
        from msgflux.records._schema import Header, checked  # late, since it imports pydantic

        header = checked(Header, fields)
        if header.entries + header.resumed > MAX_FILE_ENTRIES:
            raise TapeError(
                f"it has more than the {MAX_FILE_ENTRIES:,} entries that a file may hold."
            )
        self._unpacker = Unpacker() if version > 1 else None
        log.id, log.metadata = header.id, _facts(header.metadata)
        log.dropped, log.trimmed, log.values = header.dropped, header.trimmed, header.values
        log.lacks_patterns = header.redacted_patterns and not log.policy.has_patterns
        log.policy = log.policy.with_keys(header.redacted_keys)
        return header.entries, header.resumed

    def entries(self, expected: int) -> dict[int, Entry]:
        """The next entries, by id. There are fewer if the file is cut short."""
        found: dict[int, Entry] = {}
        for line in itertools.islice(self._lines, expected):
            try:
                entry = _entry(parse(line, self._unpacker), found)
            except NotJson:
                number = self.number
                if next(self._lines, None) is None:
                    break  # the last line is torn
                self.number = number
                raise
            found[entry.id] = entry
        return found

    def end(self, expected: int) -> None:
        if next(self._lines, None) is not None:
            raise TapeError(f"more follows its {expected} entries. Keep one tape in each file.")

    def _read_lines(self) -> Iterator[str]:
        """The lines that are not blank."""
        if self._size > MAX_FILE:
            raise TapeError(f"it is larger than the {MAX_FILE >> 20} MiB that a file may hold.")
        size = 0
        try:
            with self._as_text() as text:
                while line := text.readline(MAX_LINE + 1):
                    self.number += 1
                    size += len(line)
                    if len(line) > MAX_LINE:
                        raise TapeError(f"a line is longer than the limit of {MAX_LINE >> 20} MiB.")
                    if size > MAX_FILE or self.number > _MAX_LINES:
                        raise TapeError(
                            f"it is over the limit of {MAX_FILE >> 20} MiB or {_MAX_LINES:,} lines."
                        )
                    if not line.isspace():
                        yield line
        except EOFError:  # compressed data that ends early
            return
        except (gzip.BadGzipFile, zlib.error) as error:
            raise TapeError(f"its compression is damaged ({error}). Copy it again.") from None
        except UnicodeError:
            raise TapeError("it is not UTF-8 text." if self.number else f"{_NO_TAPE}.") from None

    def _as_text(self) -> IO[str]:
        binary: Any = self._file
        if binary.peek(2).startswith(b"\x1f\x8b"):
            binary = gzip.GzipFile(fileobj=binary)
        # PowerShell's `>` writes UTF-16.
        wide = binary.peek(2).startswith((b"\xff\xfe", b"\xfe\xff"))
        return io.TextIOWrapper(binary, "utf-16" if wide else "utf-8-sig")


def entries_in(lines: Iterable[str]) -> dict[int, Entry]:
    """By id, the entries that `entry_line` wrote. Each must come after its parent."""
    found: dict[int, Entry] = {}
    for line in lines:
        entry = _entry(parse(line), found)
        found[entry.id] = entry
    return found


def _facts(data: dict[str, Any]) -> dict[str, Any]:
    return {key: _decode(value) for key, value in data.items()}


def _entry(fields: Any, before: Mapping[int, Entry]) -> Entry:
    from msgflux.records._schema import EntryLine, checked  # late, since it imports pydantic

    line = checked(EntryLine, fields)
    if line.id in before:
        raise TapeError(f"the id {line.id} is used twice.")
    parent = None if line.parent_id is None else before.get(line.parent_id)
    if line.parent_id is not None and parent is None:
        raise TapeError(f"the parent {line.parent_id} is not among the entries before it.")
    inputs, attributes = tuple(map(Spec._make, line.inputs)), _facts(line.attributes)
    entry = Entry(line.id, line.parent_id, line.name, line.path, inputs, line.start_ns)
    entry.module_id, entry.params, entry._role = line.module_id, line.params, line.role
    entry.outputs = tuple(map(Spec._make, line.outputs))
    entry.status, entry.duration_ns = line.status, line.duration_ns
    entry.attributes, entry.replayed, entry._fate = attributes, line.replayed, line.fate
    entry.grad_norm = None if line.grad_norm is None else float(line.grad_norm)
    entry.backward_ns, entry._partial = line.backward_ns, line.partial
    if line.error is not None:
        entry.error = ErrorSummary(line.error.type, line.error.message, line.error.frames)
    if line.values is not None:
        entry._values = Values(fields["values"], {})
    if line.key is None:
        entry._key, entry._decisions = "", _shown_decisions(attributes)
        entry._position = _position(_shown_position(attributes, parent), attributes)
        return entry
    entry._key, entry._key_seed, entry._after_failure = line.key, line.key_seed, line.after_failure
    entry._position, entry._outlived = _position(line.position, attributes), line.outlived
    if line.decisions is not None:
        entry._decisions = cast(Decisions, line.decisions.model_dump(exclude_none=True))
    if line.external is not None:
        entry._external = External(**dict(line.external))
    return entry


def _position(kind: PositionKind | None, attributes: Mapping[str, object]) -> Position | None:
    if kind is None:
        return None
    label = attributes.get(f"flow.{Position(kind, '').shown_as}")
    return Position(kind, label if isinstance(label, int | str) else "")


def _shown_position(attributes: Mapping[str, object], parent: Entry | None) -> PositionKind | None:
    """A line with no key has its position only among its attributes."""
    if "flow.item" in attributes:
        return "tool" if "gen_ai.tool.name" in attributes else "item"
    if "flow.branch" in attributes:
        return "alternative" if parent and parent.name in ("Fallback", "Race") else "branch"
    return "attempt" if "flow.attempt" in attributes else None


def _shown_decisions(attributes: Mapping[str, object]) -> Decisions:
    """A line with no key has its decisions only among its attributes."""
    shown = {name: attributes.get(f"flow.{name}") for name in Decisions.__annotations__}
    shown["lost"] = attributes.get("remote.lost", shown["lost"])
    found = {
        name: value
        for name, value in shown.items()
        if isinstance(value, int) or (name == "failed" and isinstance(value, str))
    }
    return cast(Decisions, found)
