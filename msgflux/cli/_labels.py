"""Reads labels from a CSV file, as people and spreadsheets save one."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgflux.errors import ArgumentError

_MAX_BYTES, _MAX_LINES = 20_000_000, 500_000
_TITLE_LINES = 100
_SEPARATORS = ",;\t|"
_MINUSES = str.maketrans("\u2010\u2011\u2012\u2013\u2212", "-----")
_NO_LETTERS = re.compile(r"[\W_]+")
_NUMBER = re.compile(r"[+-]?(\d{1,15}(\.\d*)?|\.\d+)")
_ROUNDED = re.compile(r"\d([.,]\d+E[+-]?|E\+)\d+", re.IGNORECASE)  # a hex id may well be 1e23

Values = dict[str, str | float]


class Labels(NamedTuple):
    """What a file says.

    Attributes:
        key: The metadata key that its ids belong to.
        rows: Each row's id and values, in the file's order. A row may have no values.
        passed_over: The lines above the header that are as full as a row of labels.
    """

    key: str
    rows: list[tuple[str, Values]]
    passed_over: list[int]


def read_labels(path: str, keys: Sequence[str]) -> Labels:
    """The ids are in the column of the first of `keys` that the header has."""
    try:
        lines = _lines(path)
        start, separator, key = _find_header(lines, keys)
        (number, header), *rows = _rows(lines, start, separator)
        table = _Table(number, header, key)
        found = [*filter(None, itertools.starmap(table.read, rows))]
        if not any(values for _, values in found):
            raise ArgumentError(f"no row below the header on line {number} has a label. Add some.")
    except ArgumentError as error:
        raise ArgumentError(f"{path}: {error}") from None
    above = (_names_at(lines, at, separator) for at in range(start))
    full = [at for at, names in enumerate(above, 1) if len(names) >= len(table.columns)]
    return Labels(key, found, full)


def _lines(path: str) -> list[str]:
    with open(path, "rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES or max(map(data.count, b"\r\n")) > _MAX_LINES:
        raise ArgumentError(
            f"it is over the limit of {_MAX_BYTES // 10**6} MB or {_MAX_LINES:,} lines. Split it, "
            "and give each part the header."
        )
    try:
        # No text has a NUL, but UTF-16 and archives do, and it would pass as UTF-8.
        text = data.replace(b"\0", b"\xff").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = len(error.object[: error.start + 1].splitlines())
        raise ArgumentError(
            f"line {number} is not UTF-8 text. If this is an .xlsx or has another encoding, save "
            'it as "CSV UTF-8".'
        ) from None
    return io.StringIO(text, newline=None).readlines()


def _find_header(lines: list[str], keys: Sequence[str]) -> tuple[int, str, str]:
    """The first line that names a key and another column: its index, its separator and the key."""
    for start, separator in itertools.product(range(len(lines))[:_TITLE_LINES], _SEPARATORS):
        names = _names_at(lines, start, separator)
        for key in keys:
            if len(names) > 1 and _letters(key) in map(_letters, names):
                return start, separator, key
    if not (first := next(filter(None, map(str.strip, lines)), "")):
        raise ArgumentError("it is empty. Save the labels in it, below a header.")
    raise ArgumentError(
        f"no header names {' or '.join(map(repr, keys))} and a column of labels. Add one such as "
        f"{keys[0]},rating, or name the column of ids with --key. The file begins {first[:80]!r}."
    )


def _names_at(lines: list[str], start: int, separator: str) -> list[str]:
    # Each line gets a new reader, so that a stray quote in a title cannot hide the header.
    few = (line[:10_000] for line in lines[start : start + 10])
    cells = next(csv.reader(few, delimiter=separator, skipinitialspace=True))
    return [*filter(None, map(_name, cells))]


def _rows(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the number of its first line."""
    # Only a strict reader notices an unclosed quote, and it allows no space around a quoted cell.
    space, inside = rf"[^\S\n{separator}]*+", rf"[^\n{separator}]"
    padded = rf'(?<!{inside}){space}(?=")(?:("(?:[^"]++|"")*+"){space}(?!{inside}))?'
    text = re.sub(padded, r"\1", "".join(lines[start:]))
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True)
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            most = csv.field_size_limit()
            fault = f"a cell of over {most:,} characters. Shorten it, or add its closing quote."
        else:
            fault = 'an unbalanced quote. Quote the whole cell, and write a quote inside it as "".'
        raise ArgumentError(f"line {number} has {fault}") from None


class _Table:
    """Reads the rows below a header.

    Attributes:
        columns: The names by their places, without the nameless columns.
    """

    def __init__(self, number: int, header: list[str], key: str) -> None:
        self._key, self._width, self._is_spaced = key, len(header), _has_spaced(header)
        self.columns = self._columns(header)
        places = {name: place for place, name in self.columns.items()}
        for place, name in self.columns.items():
            if places[name] != place:
                raise ArgumentError(f"line {number} names {name!r} twice. Rename one column.")
        self._id_place, self._letters = places[key], {*map(_letters, places)}

    def _columns(self, header: list[str]) -> dict[int, str]:
        key = _letters(self._key)
        names = (self._key if _letters(cell) == key else _name(cell) for cell in header)
        return {place: name for place, name in enumerate(names) if name}

    def read(self, number: int, cells: list[str]) -> tuple[str, Values] | None:
        """`None` for an empty row, or for the header that joined files repeat."""
        filled = {place: cell for place, cell in enumerate(map(str.strip, cells)) if cell}
        if not filled:
            return None
        id = filled.pop(self._id_place, "")
        if _letters(id) in self._letters and self._key in self._columns(cells).values():
            if self._columns(cells) == self.columns:
                return None
            fault = "is a header with other columns. Import each part from a file of its own."
        elif not (fault := self._fault(id, filled, cells)):
            named = ((self.columns[place], cell) for place, cell in filled.items())
            return id, {k: _rating(number, v) if k == "rating" else v for k, v in named}
        raise ArgumentError(f"line {number} {fault}")

    def _fault(self, id: str, filled: dict[int, str], cells: list[str]) -> str:
        # Empty cells at the end are padding, unless a text such as `yes, but` pushed them there.
        if len(cells) > self._width and (
            max(filled, default=0) >= self._width or (_has_spaced(cells) and not self._is_spaced)
        ):
            return "has more cells than the header. Put quotes around a cell with a separator."
        for place in filled:
            if place not in self.columns:
                return f"has a value in column {place + 1}, which has no name. Name or delete it."
        if not id:
            return f"has values but no {self._key}. Add it, or delete the row."
        if not filled and any(separator in id for separator in _SEPARATORS):
            return f"is one cell, {id[:80]!r}. Separate its cells as the header does."
        if _ROUNDED.fullmatch(id):
            return (
                f"has the id {id}, which a spreadsheet has rounded. Format that column as text, "
                "and fill it in again."
            )
        return ""


def _has_spaced(cells: list[str]) -> bool:
    return any(cell.startswith(" ") and cell.strip() for cell in cells[1:])


def _rating(number: int, cell: str) -> float:
    if not _NUMBER.fullmatch(text := cell.translate(_MINUSES)):
        raise ArgumentError(
            f"line {number} has the rating {cell[:80]!r}. Write a number such as 1, -1 or 0.5, or "
            "rename the column to keep it as text."
        )
    rating = float(text)
    return int(rating) if rating.is_integer() else rating


def _name(cell: str) -> str:
    """So that "Expected Answer" is expected_answer. Many scripts write their vowels as marks."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("\ufe0f", "")  # an emoji's own mark
    kept = (c if c.isalnum() or unicodedata.category(c)[0] == "M" else " " for c in text)
    return "_".join("".join(kept).split())


def _letters(cell: str) -> str:
    """So that "Request ID" and "requestId" both match request_id."""
    return _NO_LETTERS.sub("", unicodedata.normalize("NFKC", cell).lower())
