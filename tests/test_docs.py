"""Runs the Python blocks of the README and the docs, and checks the output that they show.

A page's blocks run in order, in one namespace, in a process and a directory of its own. A `text`
block directly after one is what it must print; there, a line of `...` stands for any lines.
A page that imports more than the `test` group has says so, and its test becomes `slow`:

    <!-- needs: torch, opentelemetry.sdk -->

A page that imports Ray itself is marked `ray` instead, and runs only under scripts/ray-loopback.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import require
from tests.support.cluster import require_loopback

ROOT = Path(__file__).parents[1]
FENCE = re.compile(r"^( *)(`{3,}) *(\w*)[^\n]*\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)
NEEDS = re.compile(r"<!-- needs: (.+?) -->")
MASKS = [
    (re.compile(r"\b\d+(\.\d+)? ?(ns|µs|ms|s)\b"), "<duration>"),
    (re.compile(r"\b(0x[0-9a-f]{8,}|[0-9a-f]{32}|[0-9a-f]{16})\b"), "<id>"),
    (re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=localhost:))\d+"), "<port>"),
    (re.compile(rf"(/tmp|{re.escape(tempfile.gettempdir())})/[\w./-]+"), "<path>"),
    (re.compile(r"(?<=[^\s│]) +"), " "),  # indentation stays, as it shows a call's depth
]
RUNNER = """
import contextlib, io, json, pathlib, sys, types

def run(page, sources, results):
    main = types.ModuleType("__main__")
    sys.modules["__main__"] = main
    printed, ends = io.StringIO(), [0]
    with contextlib.redirect_stdout(printed):
        for source in sources:
            exec(compile(source, page, "exec"), vars(main))
            ends.append(printed.tell())
    outputs = [printed.getvalue()[start:end] for start, end in zip(ends, ends[1:])]
    pathlib.Path(results).write_text(json.dumps(outputs))

run(*json.load(sys.stdin))
"""


class Block(NamedTuple):
    line: int
    source: str
    shown: str | None


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    fences = list(FENCE.finditer(text))
    blocks = []
    for fence, after in zip(fences, [*fences[1:], None], strict=False):
        if fence[3] == "python":
            follows = after and after[3] == "text" and not text[fence.end() : after.start()].strip()
            line = text.count("\n", 0, fence.start(4))
            shown = textwrap.dedent(after[4]) if follows else None
            blocks.append(Block(line, textwrap.dedent(fence[4]), shown))
    return blocks


def needs_of(page):
    return " ".join(NEEDS.findall(page.read_text(encoding="utf-8"))).replace(",", " ").split()


def uses_ray(page):
    imports = re.compile(r"^ *(import|from) ray\b", re.MULTILINE)
    return any(imports.search(block.source) for block in blocks_of(page))


def marks_of(page):
    return [pytest.mark.ray] if uses_ray(page) else [pytest.mark.slow] * bool(needs_of(page))


def installed(name):
    try:
        return find_spec(name) is not None
    except ModuleNotFoundError:  # its parent package is missing
        return False


def masked(text):
    for pattern, replacement in MASKS:
        text = pattern.sub(replacement, text)
    return [line.rstrip() for line in text.strip("\n").splitlines()]


def matches(shown, printed):
    pattern = "".join(
        r"(?:.*\n)*?" if line.strip() == "..." else re.escape(line) + "\n" for line in masked(shown)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in masked(printed))) is not None


def faults_of(page):
    """Run a page, and describe each way in which it is wrong."""
    blocks, warnings = blocks_of(page), "error"
    if uses_ray(page):
        require_loopback()
        warnings = "default"  # Ray has its own
    sources = ["\n" * block.line + block.source for block in blocks]  # for true tracebacks
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as aside:
        results = Path(aside, "printed.json")
        process = subprocess.run(
            [sys.executable, "-W", warnings, "-c", RUNNER],
            input=json.dumps([str(page), sources, str(results)]),
            cwd=directory,
            env={**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'examples'}"},
            capture_output=True,
            text=True,
            timeout=100,
        )
        if process.returncode or not results.exists():
            return [f"{page} did not run to its end:\n{process.stderr}"]
        outputs = json.loads(results.read_text())
    return [
        f"{page}:{block.line} shows\n{block.shown}\nbut printed\n{printed}"
        for block, printed in zip(blocks, outputs, strict=True)
        if block.shown is not None and not matches(block.shown, printed)
    ]


PAGES = [
    pytest.param(page, id=page.relative_to(ROOT).as_posix(), marks=marks_of(page))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if blocks_of(page)
]


@pytest.mark.parametrize("page", PAGES)
def test_page(page):
    for name in needs_of(page):
        require(installed(name), f"{page.name} needs {name}")
    if faults := faults_of(page):
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("f()    12 µs", "f()  1.3 ms", True),
        ("http://127.0.0.1:8000/a", "http://127.0.0.1:41234/a", True),
        ("a\n...\nd", "a\nb\nc\nd\n", True),
        ("a\n...\nd", "a\nb\nc\n", False),
        ("a", "a\nb", False),
        ("loss 0.12", "loss 0.13", False),
        ("3 steps", "4 steps", False),
        ("   └─ f()", "      └─ f()", False),
    ],
)
def test_only_what_varies_between_runs_is_masked(shown, printed, same):
    assert matches(shown, printed) is same


@pytest.mark.parametrize(
    ("ending", "fault"),
    [
        ("print(x)\n```\n\n```text\n2\n```", "page.md:5 shows\n2\n\nbut printed\n1"),
        ("x / 0\n```", 'page.md", line 6'),
        ("raise SystemExit\n```", "did not run to its end"),
    ],
)
def test_a_wrong_page_is_caught(tmp_path, ending, fault):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nx = 1\n```\n\n```python\n{ending}\n")
    [found] = faults_of(page)
    assert fault in found
