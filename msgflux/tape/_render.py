"""A tape as a tree of text."""

from __future__ import annotations

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgflux.tape._describe import fact
from msgflux.tape._entry import Entry, shorten

if TYPE_CHECKING:
    from msgflux.tape._tape import Tape

_WIDEST = 80  # a longer call does not push the times of all the others to the right

# Attributes that are there for exporters, or that the tree already shows, would crowd the line.
_QUIET = ("flow.branch", "otel.", "http.", "server.", "url.", "error.type", "gen_ai.")
_COUNTS = ("flow.attempt", "flow.attempts")
_SHORT = {
    "http.response.status_code": "status",
    "gen_ai.usage.input_tokens": "tokens_in",
    "gen_ai.usage.output_tokens": "tokens_out",
}


def printable(text: str) -> str:
    """Text that can neither start a line nor steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def columns(text: str) -> int:
    """How wide printable text is in a terminal."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing)


def duration(ns: float) -> str:
    if ns < 999_500:
        return f"{ns / 1e3:.0f} µs"
    return f"{ns / 1e6:.1f} ms" if ns < 999_950_000 else f"{ns / 1e9:.2f} s"


def children_of(entries: Sequence[Entry]) -> dict[int | None, list[Entry]]:
    children: dict[int | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        children[entry.parent_id].append(entry)
    return children


def render(tape: Tape, siblings: int | None = 20) -> str:
    """Beyond `siblings` calls under one parent, only as many failures are shown besides."""
    rows = list(_rows(tape.entries, siblings, functools.cache(tape._log.redactor._scrub)))
    width = min(max((columns(text) for text, entry in rows if entry), default=0), _WIDEST)
    lines = [_heading(tape)]
    for text, entry in rows:
        if entry is not None:
            time = "" if entry.status == "running" else duration(entry.duration_ns)
            text += " " * (width - columns(text))
            text = "  ".join([text, f"{time:>8}", *_remarks(entry)])
        lines.append(text.rstrip())
    return "\n".join(lines)


def _heading(tape: Tape) -> str:
    count = len(tape.entries)
    parts = [f"Tape of {count:,} call{'s' * (count != 1)}"]
    if tape.dropped:
        parts.append(f"({tape.dropped:,} more dropped)")
    return "  ".join([*parts, *_facts(tape.metadata.items())])


def _rows(
    entries: Sequence[Entry], siblings: int | None, scrub: Callable[[str], str] = str
) -> Iterator[tuple[str, Entry | None]]:
    children = children_of(entries)
    # Each item: an entry or a count of hidden ones, its parent, its own prefix, its children's.
    stack: list[tuple[Entry | int, Entry | None, str, str]] = [
        (item, None, "", "") for item in reversed(_shown(children[None], siblings))
    ]
    while stack:
        item, parent, prefix, below = stack.pop()
        if isinstance(item, int):
            yield f"{prefix}… {item:,} more", None
            continue
        yield prefix + printable(_signature(item, parent, scrub)), item
        for index, child in enumerate(reversed(_shown(children[item.id], siblings))):
            branch, trunk = ("├─ ", "│  ") if index else ("└─ ", "   ")
            stack.append((child, item, below + branch, below + trunk))


def _shown(entries: list[Entry], siblings: int | None) -> list[Entry | int]:
    if siblings is None or len(entries) <= siblings + 1:
        return [*entries]
    failures = [entry for entry in entries[siblings:] if entry.status == "error"][:siblings]
    hidden = len(entries) - siblings - len(failures)
    return [*entries[:siblings], *failures, *([hidden] if hidden else [])]


def _signature(entry: Entry, parent: Entry | None, scrub: Callable[[str], str]) -> str:
    label = entry.path
    if parent is not None:
        label = "" if label == parent.path else label.removeprefix(parent.path + ".")
    label = f"{scrub(label)}: " if label and label != entry.name else ""
    named = len(entry.inputs) > 1  # a lone argument needs no name
    inputs = (f"{s.name}={s}" if named and s.name.isidentifier() else str(s) for s in entry.inputs)
    text = f"{label}{scrub(entry.name)}({', '.join(inputs)})".replace("NoneType", "None")
    outputs = ", ".join(map(str, entry.outputs))
    if entry.status != "ok":
        return text
    return f"{text} → {outputs if len(entry.outputs) == 1 else f'({outputs})'}".replace(
        "NoneType", "None"
    )


def _remarks(entry: Entry) -> Iterator[str]:
    if entry.grad_norm is not None:
        yield f"grad {entry.grad_norm:.3g}"
    yield from _facts(
        (_SHORT.get(key, key.removeprefix("flow.")), value)
        for key, value in entry.attributes.items()
        if key in _SHORT or not (key.startswith(_QUIET) or (key in _COUNTS and value == 1))
    )
    if entry.error is not None:
        yield f"✗ {printable(shorten(str(entry.error), 120))}"
    elif entry.status != "ok":
        yield entry.status


def _facts(items: Iterable[tuple[str, object]]) -> Iterator[str]:
    for key, value in items:
        try:
            text = shorten(str(value), 60)
        except ValueError:  # it is, or holds, an integer too long for `str`
            text = fact(value, 60)
        yield printable(f"{key}={text}")
