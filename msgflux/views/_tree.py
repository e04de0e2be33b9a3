"""A tape as a tree of text."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgflux.basics.internal import printable, shorten
from msgflux.records import Entry
from msgflux.records.internal import CallLog, children_of, named_values
from msgflux.values.internal import Policy, describe, outline
from msgflux.views._origins import origins
from msgflux.views._text import counted, duration, key_values, padded, width_of

_MAX_SIBLINGS = 20  # after this many calls in one parent, only failures are shown, up to as many
_MAX_DEPTH = 30  # a deeper call is indented no further, and shows its depth as a number
_MAX_WIDTH = 80  # a longer call does not push the times of all the others to the right

# Attributes that are there for exporters, or that the tree already shows, would crowd the line.
_HIDDEN_PREFIXES = ("flow.branch", "otel.", "http.", "server.", "url.", "error.type", "gen_ai.")
_HIDDEN_IF_ONE = ("flow.attempt", "flow.attempts")
_SHORT_NAMES = {
    "http.response.status_code": "status",
    "gen_ai.usage.input_tokens": "tokens_in",
    "gen_ai.usage.output_tokens": "tokens_out",
}

_Origins = Mapping[int, Entry]


class _Line(NamedTuple):
    text: str
    entry: Entry | None = None  # `None` for a count of hidden calls
    margin: str = ""  # the prefix that continues the tree's vertical lines beneath this one
    error: str = ""  # the error's type, with its message only if it began in this call


def render(log: CallLog) -> str:
    return "\n".join(tree(log))


def tree(log: CallLog, *, unfold: bool = False, details: bool = False) -> Iterator[str]:
    """The heading, then a line for each call shown. `details` adds its values and frames."""
    policy = log.policy
    yield _heading(log, policy)
    lines = list(_call_lines(log.entries, unfold, functools.cache(policy.scrub)))
    width = min(max((width_of(line.text) for line in lines if line.entry), default=0), _MAX_WIDTH)
    for text, entry, margin, error in lines:
        if entry is None:
            yield text
            continue
        time = "" if entry.status == "running" else duration(entry.duration_ns)
        cells = [padded(text, width), f"{time:>8}", *_annotations(entry, error, policy)]
        yield "  ".join(cells).rstrip()
        if details:
            yield from (margin + detail for detail in _details(entry, error))


def _heading(log: CallLog, policy: Policy) -> str:
    parts = [f"Tape of {counted(len(log.entries), 'call')}"]
    if log.dropped:
        parts.append(f"({log.dropped:,} more dropped)")
    return "  ".join([*parts, *key_values(log.metadata.items(), policy)])


def _call_lines(
    entries: Sequence[Entry], unfold: bool, scrub: Callable[[str], str]
) -> Iterator[_Line]:
    children, began = children_of(entries), origins(entries)
    # Each item: an entry or a count of hidden ones, its parent, its depth and prefix, and the
    # prefix of its children.
    stack: list[tuple[Entry | int, Entry | None, int, str, str]] = [
        (item, None, 0, "", "") for item in reversed(_shown(children[None], None, began, unfold))
    ]
    while stack:
        item, parent, depth, prefix, below = stack.pop()
        if isinstance(item, int):
            yield _Line(f"{prefix}… {item:,} more")
            continue
        margin = below + ("│   " if children[item.id] else "    ")
        inside = _shown(children[item.id], item, began, unfold)
        text = prefix + printable(_signature(item, parent, scrub))
        yield _Line(text, item, margin, _error(item, began))
        for index, child in enumerate(reversed(inside)):
            branch, continuation = ("├─ ", "│  ") if index else ("└─ ", "   ")
            if depth >= _MAX_DEPTH:
                branch, continuation = f"[{depth + 1}] ", ""
            stack.append((child, item, depth + 1, below + branch, below + continuation))


def _shown(
    entries: list[Entry], parent: Entry | None, began: _Origins, unfold: bool
) -> list[Entry | int]:
    if unfold or len(entries) <= _MAX_SIBLINGS + 1:
        return [*entries]
    failed = [entry for entry in entries[_MAX_SIBLINGS:] if entry.status == "error"]
    failures = failed[:_MAX_SIBLINGS]
    if parent is not None and parent.id in began:  # the way to its error's message is never hidden
        failures += [one for one in failed[_MAX_SIBLINGS:] if began.get(one.id) is began[parent.id]]
    hidden = len(entries) - _MAX_SIBLINGS - len(failures)
    return [*entries[:_MAX_SIBLINGS], *failures, *([hidden] if hidden else [])]


def _error(entry: Entry, began: _Origins) -> str:
    if entry.error is None:
        return ""
    return str(entry.error) if began[entry.id] is entry else entry.error.type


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


def _annotations(entry: Entry, error: str, policy: Policy) -> Iterator[str]:
    if entry.grad_norm is not None:
        yield f"grad {entry.grad_norm:.3g}"
    attributes = (
        (_SHORT_NAMES.get(key, key.removeprefix("flow.")), value)
        for key, value in entry.attributes.items()
        if _is_shown(key, value)
    )
    yield from key_values(attributes, policy)
    if entry.replayed:
        yield "replayed"
    if entry.error is not None:
        yield f"✗ {printable(shorten(error, 120))}"
    elif entry.status != "ok":
        yield entry.status


def _is_shown(key: str, value: object) -> bool:
    hidden = key.startswith(_HIDDEN_PREFIXES) or (key in _HIDDEN_IF_ONE and value == 1)
    return key in _SHORT_NAMES or not hidden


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
