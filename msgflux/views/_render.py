"""A tape as a tree of text."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgflux.basics.internal import printable, shorten
from msgflux.records import Entry
from msgflux.records.internal import CallLog, children_of
from msgflux.values.internal import Policy, fact, outline

_SIBLINGS = 20  # beyond these under one parent, only as many failures are shown besides
_WIDEST = 80  # a longer call does not push the times of all the others to the right

# Attributes that are there for exporters, or that the tree already shows, would crowd the line.
_QUIET = ("flow.branch", "otel.", "http.", "server.", "url.", "error.type", "gen_ai.")
_COUNTS = ("flow.attempt", "flow.attempts")
_SHORT = {
    "http.response.status_code": "status",
    "gen_ai.usage.input_tokens": "tokens_in",
    "gen_ai.usage.output_tokens": "tokens_out",
}


def columns(text: str) -> int:
    """How wide printable text is in a terminal."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing)


def padded(text: str, width: int) -> str:
    return text + " " * (width - columns(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(ns: float) -> str:
    if ns < 999_500:
        return f"{ns / 1e3:.0f} µs"
    return f"{ns / 1e6:.1f} ms" if ns < 999_950_000 else f"{ns / 1e9:.2f} s"


class Line(NamedTuple):
    text: str
    entry: Entry | None = None
    margin: str = ""  # what continues the branches on a line beneath this one
    error: str = ""  # with its message only if it began in this call


def render(tape: CallLog) -> str:
    return "\n".join(line.text for line in tree(tape))


def tree(tape: CallLog, *, unfold: bool = False) -> Iterator[Line]:
    """The heading, and then a line for each call that is shown."""
    policy = tape.policy
    scrub = functools.cache(policy.scrub)
    yield Line(_heading(tape, policy))
    lines = list(_branches(tape.entries, unfold, scrub))
    width = min(max((columns(line.text) for line in lines if line.entry), default=0), _WIDEST)
    for text, entry, margin, error in lines:
        if entry is not None:
            time = "" if entry.status == "running" else duration(entry.duration_ns)
            text = "  ".join([padded(text, width), f"{time:>8}", *_remarks(entry, error, policy)])
        yield Line(text.rstrip(), entry, margin, error)


def _heading(tape: CallLog, policy: Policy) -> str:
    parts = [f"Tape of {counted(len(tape.entries), 'call')}"]
    if tape.dropped:
        parts.append(f"({tape.dropped:,} more dropped)")
    return "  ".join([*parts, *facts(tape.metadata.items(), policy)])


def _branches(
    entries: Sequence[Entry], unfold: bool, scrub: Callable[[str], str]
) -> Iterator[Line]:
    children = children_of(entries)
    # Each item: an entry or a count of hidden ones, its parent, its own prefix, its children's.
    stack: list[tuple[Entry | int, Entry | None, str, str]] = [
        (item, None, "", "") for item in reversed(_shown(children[None], unfold))
    ]
    while stack:
        item, parent, prefix, below = stack.pop()
        if isinstance(item, int):
            yield Line(f"{prefix}… {item:,} more")
            continue
        margin = below + ("│   " if children[item.id] else "    ")
        inside = _shown(children[item.id], unfold)
        text = prefix + printable(_signature(item, parent, scrub))
        yield Line(text, item, margin, _error(item, inside))
        for index, child in enumerate(reversed(inside)):
            branch, trunk = ("├─ ", "│  ") if index else ("└─ ", "   ")
            stack.append((child, item, below + branch, below + trunk))


def _shown(entries: list[Entry], unfold: bool) -> list[Entry | int]:
    if unfold or len(entries) <= _SIBLINGS + 1:
        return [*entries]
    failures = [entry for entry in entries[_SIBLINGS:] if entry.status == "error"][:_SIBLINGS]
    hidden = len(entries) - _SIBLINGS - len(failures)
    return [*entries[:_SIBLINGS], *failures, *([hidden] if hidden else [])]


def _error(entry: Entry, inside: list[Entry | int]) -> str:
    if entry.error is None:
        return ""
    below = (child.error[:2] for child in inside if isinstance(child, Entry) and child.error)
    return entry.error.type if entry.error[:2] in below else str(entry.error)


def _signature(entry: Entry, parent: Entry | None, scrub: Callable[[str], str]) -> str:
    label = entry.path
    if parent is not None:
        label = "" if label == parent.path else label.removeprefix(parent.path + ".")
    label = f"{scrub(label)}: " if label and label != entry.name else ""
    named = len(entry.inputs) > 1  # a lone argument needs no name
    inputs = (
        f"{scrub(spec.name)}={outline(spec)}"
        if named and spec.name.isidentifier()
        else outline(spec)
        for spec in entry.inputs
    )
    text = f"{label}{scrub(entry.name)}({', '.join(inputs)})"
    if entry.status != "ok":
        return text
    outputs = ", ".join(map(outline, entry.outputs))
    return f"{text} → {outputs if len(entry.outputs) == 1 else f'({outputs})'}"


def _remarks(entry: Entry, error: str, policy: Policy) -> Iterator[str]:
    if entry.grad_norm is not None:
        yield f"grad {entry.grad_norm:.3g}"
    attributes = (
        (_SHORT.get(key, key.removeprefix("flow.")), value)
        for key, value in entry.attributes.items()
        if key in _SHORT or not (key.startswith(_QUIET) or (key in _COUNTS and value == 1))
    )
    yield from facts(attributes, policy)
    if entry.error is not None:
        yield f"✗ {printable(shorten(error, 120))}"
    elif entry.status != "ok":
        yield entry.status


def facts(items: Iterable[tuple[object, object]], policy: Policy) -> Iterator[str]:
    for key, value in items:
        yield printable(f"{policy.scrub(str(key))}={shorten(as_text(value), 60)}")


def as_text(value: object) -> str:
    try:
        return str(value)
    except ValueError:  # it is, or holds, an integer too long for `str`
        return fact(value, 60)
