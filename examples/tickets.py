"""Read labelled support tickets from CSV files, in the forms that people really save."""

import codecs
import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger("tickets")

DELIMITERS = ",;\t|"
TITLE_LINES = 50  # how far down the header may be
PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


class Ticket(NamedTuple):
    """What a customer wrote, and the category that it belongs to."""

    text: str
    category: str


class TicketFileError(ValueError):
    """A file cannot be used. The message says where, why, and how to fix it."""


def read_splits(train_path: Path, test_path: Path) -> tuple[list[Ticket], list[Ticket]]:
    """Read a training file and a test file, and check that they belong together."""
    train, test = read_tickets(train_path), read_tickets(test_path)
    known = {ticket.category for ticket in train}
    if len(known) < 2:
        raise TicketFileError(
            f"{train_path}: every ticket is in {train[0].category!r}; add a second category"
        )
    unseen = [ticket.category for ticket in test if ticket.category not in known]
    names = ", ".join(map(repr, sorted(set(unseen))[:5]))
    if len(unseen) == len(test):
        raise TicketFileError(
            f"{test_path}: none of its categories (such as {names}) is in {train_path}; "
            "use the same names in both files"
        )
    if unseen:
        log.warning(
            f"{test_path}: {len(unseen)} of {len(test)} tickets will count as wrong, "
            f"because their categories (such as {names}) are not in {train_path}"
        )
    return train, test


def read_tickets(path: Path) -> list[Ticket]:
    """Read the `text` and `category` columns of a CSV file. Categories come in lower case.

    Raises:
        TicketFileError: If the file is unreadable, has no tickets, or has a broken row.
    """
    return [Ticket(*row) for row in _read(path, "text")]


def read_labels(path: Path) -> dict[str, str]:
    """Read the `request_id` and `category` columns in the same way. A later row for an id wins."""
    return dict(_read(path, "request_id"))


def _read(path: Path, key: str) -> list[tuple[str, str]]:
    """Each row's cell in the column `key`, and its category."""
    try:
        lines = io.StringIO(_read_text(path), newline=None).readlines()
        rows = list(_parse(lines, key))
        if not rows:
            raise TicketFileError("there are no tickets below the header")
    except TicketFileError as error:
        raise TicketFileError(f"{path}: {error}") from None
    return rows


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TicketFileError(f"cannot read it: {error.strerror}") from None
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # Excel's plain "CSV" on Western Windows
        if "\0" not in text:
            log.warning(f"{path}: not UTF-8, so it is read as Windows-1252")
    if "\0" in text:
        raise TicketFileError('it holds NUL bytes, as a workbook does; save it as "CSV UTF-8"')
    # Byte-order marks also turn up in the middle, where two files were joined.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    return text.rstrip().removesuffix("```") if text.startswith("```") else text  # from a chat


def _parse(lines: list[str], key: str) -> Iterator[tuple[str, str]]:
    columns = key, "category"
    start, delimiter, header = _find_header(lines, columns)
    for number, row in _rows(lines, start, delimiter):
        if not any(row) or [_column(cell) for cell in row[: len(header)]] == header:
            continue
        if any(row[len(header) :]):
            raise TicketFileError(
                f"line {number} has more cells than the header; "
                f"put double quotes around a text that contains {delimiter!r}"
            )
        cells = dict(zip(header, row, strict=False))
        values = cells.get(key, ""), _fold(cells.get("category", ""))
        for column, value in zip(columns, values, strict=True):
            if not value:
                raise TicketFileError(f"line {number} has no {column}; add it or delete the row")
        yield values


def _find_header(lines: list[str], columns: tuple[str, str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, its delimiter and its column names."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not filled:
        raise TicketFileError("the file is empty")
    first = filled[0][1].strip()
    declared = re.match(r'"?sep=([^"\s])', first, re.IGNORECASE)  # Excel's hint
    delimiters = DELIMITERS + (declared[1] if declared else "")
    for number, line in filled[:TITLE_LINES]:
        for delimiter in delimiters:
            # One line at a time, so that a stray quote in a title cannot hide the header.
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            header = [_column(cell) for cell in cells]
            if not set(columns) <= set(header):
                continue
            for column in columns:
                if header.count(column) > 1:
                    raise TicketFileError(f"line {number} names {column!r} twice; rename one")
            while not header[-1]:  # spreadsheets pad rows with empty cells
                header.pop()
            return number, delimiter, header
    raise TicketFileError(
        f"no header names both a {columns[0]!r} and a {columns[1]!r} column; "
        f"the file begins {first[:80]!r}"
    )


def _rows(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row after line `start`, with the number of the line on which it begins."""
    # Without `strict`, an unclosed quote would silently swallow the rows below it.
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for row in reader:
            yield number, [_tidy(cell) for cell in row]
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise TicketFileError(
            f"line {number} seems to have an unbalanced quote ({error}); "
            'put quotes around the whole cell, and write a quote inside it as ""'
        ) from None


def _tidy(cell: str) -> str:
    """Undo what keyboards and word processors add, so that equal words compare equal."""
    return unicodedata.normalize("NFKC", cell).translate(PLAIN_PUNCTUATION).strip()


def _fold(name: str) -> str:
    return " ".join(_tidy(name).lower().split()).rstrip(".")


def _column(name: str) -> str:
    return re.sub("[ -]", "_", _fold(name))  # so "Request ID" is request_id
