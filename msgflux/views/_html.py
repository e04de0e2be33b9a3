"""A tape as one HTML page, from the files in viewer/."""

import base64
import datetime as dt
import functools
import hashlib
import html
import itertools
import json
from collections.abc import Callable, Mapping
from importlib.resources import files
from string import Template

from msgflux.errors import ArgumentError
from msgflux.records import Entry
from msgflux.records.internal import CallLog, named_values, role_of, values_of
from msgflux.values.internal import describe, fact, spec_text
from msgflux.views._timing import self_times
from msgflux.views._tree import tree

_NOTEBOOK_ENTRIES = 10_000  # the page is stored in the notebook's file
_NOTEBOOK_LINES = 200
_MAX_EVENTS = 50  # for each entry

_Scrub = Callable[[str], str]  # values are redacted as they are recorded, but names are not


_START = """mountViewer(
  document.getElementById("viewer"), JSON.parse(document.getElementById("tape").textContent)
).focus();"""


class Viewer:
    """What the viewer's script is told of one tape."""

    def __init__(self, log: CallLog, *, lazy: bool = False) -> None:
        self._log = log

    def data(self) -> dict[str, object]:
        return _data(self._log, None, 4_000)

    def answer(self, question: Mapping[str, str]) -> dict[str, object]:
        raise ArgumentError("The viewer has no such question.")


def viewer_style() -> str:
    return _source("viewer.css")


def viewer_script() -> str:
    return _source("viewer.js")


def _source(name: str) -> str:
    return files("msgflux.views").joinpath("viewer", name).read_text("utf-8")


def page(log: CallLog, *, max_entries: int | None = None, value_length: int = 4_000) -> str:
    """A whole document. Its policy lets it run its own script and style, and fetch nothing."""
    template = _source("viewer.html")
    style = viewer_style() + "body { margin: 0 } #viewer { height: 100vh }"
    script = viewer_script() + _START
    data = json.dumps(_data(log, max_entries, value_length), separators=(",", ":"))
    return Template(template).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=data.replace("<", "\\u003c"),  # so that no text can end the element that holds it
    )


def embedded(log: CallLog) -> str:
    """The page in a sandboxed frame, which shares no ids, styles or keys with its host.

    A notebook that is not trusted drops the frame but keeps its content, so that is the text tree.
    """
    document = html.escape(page(log, max_entries=_NOTEBOOK_ENTRIES, value_length=500))
    lines = list(itertools.islice(tree(log), _NOTEBOOK_LINES + 1))
    text = "\n".join(lines if len(lines) <= _NOTEBOOK_LINES else [*lines[:-1], "…"])
    height = min(max(170 + 24 * len(log.entries), 400), 600)
    return (
        f'<iframe title="msgflux tape" sandbox="allow-scripts" srcdoc="{document}" '
        f'style="box-sizing:border-box;width:100%;height:{height}px;border:1px solid #8885">'
        f"<pre>{html.escape(text)}</pre></iframe>"
    )


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _data(log: CallLog, max_entries: int | None, value_length: int) -> dict[str, object]:
    everything = list(log.entries)
    entries = everything[:max_entries]
    # JavaScript's numbers cannot hold nanoseconds since the epoch, so times count from the start.
    origin = min((entry.start_ns for entry in entries), default=0)
    started = dt.datetime.fromtimestamp(origin // 10**9, dt.UTC)
    own = self_times(everything)
    index: dict[int | None, int] = {entry.id: position for position, entry in enumerate(entries)}
    scrub = functools.cache(log.policy.scrub)
    return {
        "id": log.id,
        "started": f"{started:%Y-%m-%d %H:%M:%S} UTC" if entries else "",
        "metadata": _text_pairs(log.metadata, scrub),
        "dropped": log.dropped,
        "omitted": len(everything) - len(entries),
        "hasValues": log.values,
        "calls": [
            {
                "id": str(entry.id),
                "parent": index.get(entry.parent_id, -1),
                "name": scrub(entry.name),
                "path": scrub(entry.path),
                "status": entry.status,
                "start": entry.start_ns - origin,
                "duration": entry.duration_ns,
                "self": own[entry.id],
                **_details(entry, value_length, scrub),
            }
            for entry in entries
        ],
    }


def _details(entry: Entry, length: int, scrub: _Scrub) -> dict[str, object]:
    events = values_of(entry).get("events", [])
    shown = [(scrub(kind), describe(data, length // 10)) for _, kind, data in events[:_MAX_EVENTS]]
    if len(events) > _MAX_EVENTS:
        shown.append(("…", f"{len(events) - _MAX_EVENTS:,} more"))
    details = {
        "role": role_of(entry),
        "inputs": [(scrub(spec.name), spec_text(spec)) for spec in entry.inputs],
        "outputs": [(spec.name, spec_text(spec)) for spec in entry.outputs],
        "values": [
            (scrub(name), describe(data, length, width=48)) for name, data in named_values(entry)
        ],
        "events": shown,
        "error": entry.error and entry.error._asdict(),
        "attributes": _text_pairs(entry.attributes, scrub, length),
        "params": list(map(scrub, entry.params)),
        "grad": None if entry.grad_norm is None else f"{entry.grad_norm:.4g}",
        "backward": entry.backward_ns,
    }
    return {name: detail for name, detail in details.items() if detail}


def _text_pairs(
    fields: Mapping[str, object], scrub: _Scrub, length: int = 200
) -> list[tuple[str, str]]:
    return [(scrub(str(key)), fact(value, length)) for key, value in list(fields.items())]
