"""The tree of a tape, with each call's values and frames beneath it."""

import re
from collections.abc import Iterator

from msgflux.tape import Entry, Tape
from msgflux.tape._describe import describe, values_of
from msgflux.tape._render import _rows, render

_BRANCHES = re.compile(r"(?:(?:[│ ]  )*[├└]─ )?")
_TRUNKS = str.maketrans("├└─", "│  ")


def tree(tape: Tape, *, unfold: bool, details: bool) -> Iterator[str]:
    siblings = None if unfold else 20
    heading, *lines = render(tape, siblings).split("\n")
    yield heading
    parents = {entry.parent_id for entry in tape.entries}
    for line, (_, entry) in zip(lines, _rows(tape.entries, siblings), strict=True):
        yield line
        if details and entry is not None and (branches := _BRANCHES.match(line)):
            margin = branches[0].translate(_TRUNKS) + ("│   " if entry.id in parents else "    ")
            yield from (margin + detail for detail in _details(entry))


def _details(entry: Entry) -> Iterator[str]:
    for name, snapshot in values_of(entry):
        yield from _hanging(f"{name} = ", describe(snapshot, 500))
    if entry.error is not None:
        yield from _hanging("raised ", str(entry.error))
        yield from (f"  at {frame}" for frame in entry.error.frames)


def _hanging(label: str, text: str) -> Iterator[str]:
    for index, line in enumerate(text.split("\n")):
        yield (" " * len(label) if index else label) + line
