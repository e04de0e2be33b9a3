"""The tree of a tape, with each call's values and frames beneath it."""

from collections.abc import Iterator

from msgflux.basics.internal import printable
from msgflux.records import Entry
from msgflux.records.internal import CallLog, named_values
from msgflux.values.internal import describe
from msgflux.views._text import width_of
from msgflux.views._tree import tree


def detailed_lines(log: CallLog, *, unfold: bool, details: bool) -> Iterator[str]:
    for text, entry, margin, error in tree(log, unfold=unfold):
        yield text
        if details and entry is not None:
            yield from (margin + detail for detail in _details(entry, error))


def _details(entry: Entry, error: str) -> Iterator[str]:
    for name, snapshot in named_values(entry):
        yield from _labelled(f"{name} = ", describe(snapshot, 500))
    if entry.error is not None:
        yield from _labelled("raised ", error)
        yield from (f"  at {frame}" for frame in entry.error.frames)


def _labelled(label: str, text: str) -> Iterator[str]:
    """The text after its label, with any further lines indented to match."""
    for index, line in enumerate(text.split("\n")):
        yield (" " * width_of(printable(label)) if index else label) + line
