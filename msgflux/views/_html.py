"""A tape as one HTML page, from the files in viewer/."""

import base64
import hashlib
import html
import itertools
import json
from importlib.resources import files
from string import Template

from msgflux.records.internal import CallLog
from msgflux.views._tree import tree
from msgflux.views._viewer import Viewer

# A notebook stores the page in its own file.
_NOTEBOOK_ENTRIES = 10_000
_NOTEBOOK_VALUES = 2_000_000  # characters
_NOTEBOOK_LINES = 200

_STYLES = ("theme", "layout", "waterfall", "details")
_SCRIPTS = (
    *("dom", "formats", "calls", "nodes", "search", "waterfall"),
    *("texts", "values", "details", "summary", "mount"),
)


def viewer_style() -> str:
    """The colours, on `:root`, and rules that apply only inside a viewer."""
    return "\n".join(_source(f"{name}.css") for name in _STYLES)


def viewer_script() -> str:
    """A classic script whose one global is `mountViewer`, which `viewer/mount.js` describes."""
    parts = "\n".join(_source(f"{name}.js") for name in _SCRIPTS)
    return f'(() => {{\n"use strict";\n\n{parts}}})();\n'


def page(log: CallLog) -> str:
    """A whole document. Its policy lets it run its own script and style, and fetch nothing."""
    return _document(Viewer(log))


def embedded(log: CallLog) -> str:
    """The page in a sandboxed frame, which shares no ids, styles or keys with its host.

    A notebook that is not trusted drops the frame but keeps its content, so that is the text tree.
    """
    viewer = Viewer(log, max_entries=_NOTEBOOK_ENTRIES, budget=_NOTEBOOK_VALUES)
    lines = list(itertools.islice(tree(log), _NOTEBOOK_LINES + 1))
    text = "\n".join(lines if len(lines) <= _NOTEBOOK_LINES else [*lines[:-1], "…"])
    height = 600 if log.values else min(max(170 + 24 * len(log.entries), 400), 600)
    return (
        '<iframe title="msgflux tape" sandbox="allow-scripts" '
        f'srcdoc="{html.escape(_document(viewer))}" '
        f'style="box-sizing:border-box;width:100%;height:{height}px;border:1px solid #8885">'
        f"<pre>{html.escape(text)}</pre></iframe>"
    )


def _document(viewer: Viewer) -> str:
    style, script = viewer_style() + _source("page.css"), viewer_script() + _source("page.js")
    data = json.dumps(viewer.data(), separators=(",", ":"))
    return Template(_source("page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=data.replace("<", "\\u003c"),  # so that no text can end the element that holds it
    )


def _source(name: str) -> str:
    return files("msgflux.views").joinpath("viewer", name).read_text("utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
