"""Read labelled support tickets from CSV files in UTF-8."""

import csv
import logging
import re
import unicodedata
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger("tickets")

DELIMITERS = ",;\t|"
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
    try:
        with path.open(encoding="utf-8-sig") as file:
            if tickets := list(_parse(file.readlines())):
                return tickets
        fault = "there are no tickets below the header"
    except OSError as error:
        fault = f"cannot read it: {error.strerror}"
    except UnicodeDecodeError:
        fault = 'it is not UTF-8 text; save it as "CSV UTF-8"'
    except TicketFileError as error:
        fault = str(error)
    raise TicketFileError(f"{path}: {fault}")


def category_of(cell: str) -> str:
    """The category that someone meant, so that "Billing." is billing."""
    return " ".join(_tidy(cell).lower().split()).rstrip(".")


def _parse(lines: list[str]) -> Iterator[Ticket]:
    start, delimiter, header = _find_header(lines)
    for number, row in _rows(lines, start, delimiter):
        if not any(row) or _names(row) == header:  # joined files repeat their header
            continue
        if any(row[len(header) :]):
            raise TicketFileError(
                f"line {number} has more cells than the header; "
                f"put double quotes around a text that contains {delimiter!r}"
            )
        cells = dict(zip(header, row, strict=False))
        for column in Ticket._fields:
            if not cells.get(column):
                raise TicketFileError(f"line {number} has no {column}; add it or delete the row")
        yield Ticket(cells["text"], category_of(cells["category"]))


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names both columns: its number, its delimiter and all its names."""
    for (number, line), delimiter in product(enumerate(lines[:50], 1), DELIMITERS):
        # One line at a time, so that a stray quote in a title cannot hide the header.
        [cells] = csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True)
        header = _names(cells)
        if "text" in header and "category" in header:
            if twice := [name for name in Ticket._fields if header.count(name) > 1]:
                raise TicketFileError(f"line {number} names {twice[0]!r} twice; rename one")
            return number, delimiter, header
    if not (first := next(filter(None, map(str.strip, lines)), "")):
        raise TicketFileError("the file is empty")
    raise TicketFileError(
        "no header names both a 'text' and a 'category' column; add one, with commas "
        f'between the names, and save it as "CSV UTF-8". The file begins {first[:80]!r}'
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


def _names(cells: list[str]) -> list[str]:
    """Column names, so that "Request ID" is request_id, without the empty cells that pad a row."""
    names = ["_".join(re.findall(r"\w+", cell.lower())) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
