"""Write the docs' performance page from the results, which are kept beside the benchmarks."""

import ast
import datetime
import json
import os
import platform
import re
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from benchmarks._chart import draw
from benchmarks._measure import Row
from benchmarks._run import FOLDER, Result, names
from benchmarks._table import table

PACKAGES = "numpy torch jax autograd httpx langchain-core opentelemetry-sdk pydantic-ai-slim ray"
FIRST = ("mlp", "gradient", "router", "imports")

OPENING = """\
<!-- Written by `python -m benchmarks --write`. To change it, edit benchmarks/. -->

# Performance

Each figure is a cost, taken beside a peer's in the same run. The ratio is ours over theirs, so
lower is better, and 0.5 is twice as fast. Ratios carry over to other machines better than times do.
{met} of {targets} targets are met; [the cases that we lose](#where-we-lose) are listed below.

![The ratio of each comparison that has a target, beside that target](images/performance.png)

To measure on your own machine, from a checkout:

```sh
pip install -e . --group benchmarks
python -m benchmarks            # print every table
python -m benchmarks --write    # and write this page
```
"""
LOSSES = """\
msgflux runs each operation as a call of NumPy. `jax.jit` makes one native program of them all, so
it wins wherever operations are small and many. Bare NumPy beats msgflux by what it leaves out: the
tape, the checks, a copy of each input, and a new array for each updated parameter.

In large models the time goes to matrix products, and the ratio is mostly that of the libraries'
BLAS. NumPy's wheels bring OpenBLAS, and PyTorch's bring MKL, which is faster on Intel processors.
There, use a NumPy that is linked to MKL, such as conda-forge's with `libblas=*=*mkl`."""


def write(fresh: Mapping[str, Result], root: Path = FOLDER.parent) -> Path:
    """Write the page. A benchmark that is not among the fresh results keeps its last ones."""
    store = root / "benchmarks" / "results.json"
    kept = json.loads(store.read_text("utf-8")) if store.exists() else {}
    taken = {"date": datetime.date.today().isoformat(), "setup": _setup()}
    kept |= {name: asdict(result) | taken for name, result in fresh.items()}
    order = [*FIRST, *(name for name in names() if name not in FIRST)]
    kept = {name: kept[name] for name in order if name in kept}
    store.write_text(json.dumps(kept, indent=1) + "\n", "utf-8")

    rows = {name: [Row(**row) for row in kept.get(name, {}).get("rows", ())] for name in order}
    notes = {name: kept[name]["note"] if name in kept else "Not run." for name in order}
    every = [row for some in rows.values() for row in some]
    aimed = [row for row in every if row.target is not None]
    parts = [OPENING.format(met=sum(not row.missed for row in aimed), targets=len(aimed))]
    parts += ["## Where we lose", *_losses(every, notes), "## Results and methods"]
    for name in order:
        source = (FOLDER / f"{name}.py").read_text("utf-8")
        method = ast.get_docstring(ast.parse(source)) or ""
        parts += [f"### `{name}`", method, table(rows[name]) if rows[name] else f"*{notes[name]}*"]
    parts += ["## Hardware and versions", _setups(kept)]

    page = root / "docs" / "performance.md"
    page.write_text("\n\n".join(part.strip() for part in parts) + "\n", "utf-8")
    draw(rows, root / "docs" / "images" / "performance.png")
    return page


def _losses(rows: list[Row], notes: Mapping[str, str]) -> list[str]:
    missed = [row for row in rows if row.missed]
    behind = [row for row in rows if row.ratio > 1 and row.target is None]
    parts = ["These miss their target:", table(missed)] if missed else ["No target is missed."]
    if behind:
        parts += ["These have no target, and cost more than the peer:", table(behind)]
    if allowed := [row for row in rows if row.target and 1 < row.ratio <= row.target]:
        parts += ["These cost more than the peer, within their target:", table(allowed)]
    if absent := [f"[`{name}`](#{name})" for name, note in notes.items() if note]:
        parts.append(f"There are no figures for {', '.join(absent)}.")
    return [*parts, LOSSES]


def _setups(kept: Mapping[str, Mapping[str, str]]) -> str:
    runs: dict[tuple[str, str], list[str]] = {}
    for name, result in kept.items():
        runs.setdefault((result["date"], result["setup"]), []).append(f"`{name}`")
    return "\n\n".join(
        f"{'Measured' if len(runs) == 1 else ', '.join(some) + ': measured'} on {date}. {setup}"
        for (date, setup), some in runs.items()
    )


def _setup() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    installed = [found for name in PACKAGES.split() for found in metadata.distributions(name=name)]
    return (
        f"{model[1] if model else platform.processor()}, {os.cpu_count()} logical cores, "
        f"{platform.system()} on {platform.machine()}. Python {platform.python_version()}, "
        f"{', '.join(f'{found.name} {found.version}' for found in installed)}."
    )
