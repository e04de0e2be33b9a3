"""The text of the docs' performance page."""

import ast
import datetime
import os
import platform
import re
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from benchmarks._measure import Row
from benchmarks._run import FOLDER, names
from benchmarks._table import table

PATH = FOLDER.parent / "docs" / "performance.md"
ON_PAGE = ("calls", "recorder", "flow", "agent", "durable", "http_load", "mlp")
EXTRAS = "\n\nAlso printed"  # a docstring's rest, from here on, describes rows that the page omits
PACKAGES = (
    "numpy torch jax opentelemetry-sdk langchain-core pydantic-ai-slim langgraph dbos httpx httpx2 "
    "aiohttp"
)

TEMPLATE = """\
<!-- Written by `python -m benchmarks --write`. To change it, edit benchmarks/. -->

# Performance

Each figure is a cost, taken beside a peer's in the same run. The ratio is ours over theirs, so 0.5
is twice as fast, and above 1 we lose. Ratios carry over to other machines better than times do.

{table}

Measured on {date}. {setup}

## Where we lose

**`jax.jit`** makes one native program of a whole step, while msgflux runs each operation as a call
of NumPy. So JAX wins wherever operations are small and many.

**In large models** msgflux has no lead. The time goes to matrix products, and the ratio is mostly
that of the libraries' BLAS. NumPy's wheels bring OpenBLAS, and PyTorch's bring MKL, which is faster
on Intel processors. There, use a NumPy that is linked to MKL, such as conda-forge's with
`libblas=*=*mkl`.

**aiohttp** parses HTTP in C, and `HTTP` is built on httpx, which does it in Python. If requests
take most of a service's CPU, call aiohttp from a module with `external = True`.

**The flight recorder** tapes every request, since it learns only at the end which ones to keep. Its
cost grows with the number of calls in a request, so it matters less the more work each call does.

## Methods

{methods}

## Measure it yourself

From a checkout:

```sh
pip install -e . --group benchmarks
python -m benchmarks            # this page's rows, and some related ones
python -m benchmarks --write    # and write this page
python -m benchmarks memory     # any benchmark, by name
```

These run only by name:

{others}
"""


def page(results: Mapping[str, Sequence[Row]]) -> str:
    """Return the page for these benchmarks' rows."""
    others = [name for name in names() if name not in results]
    return TEMPLATE.format(
        table=table(row for rows in results.values() for row in rows if row.on_page),
        date=datetime.date.today().isoformat(),
        setup=_setup(),
        methods="\n\n".join(f"### `{name}`\n\n{_method(name)}" for name in results),
        others="\n".join(f"- `{name}`: {_method(name).splitlines()[0]}" for name in others),
    )


def _method(name: str) -> str:
    docstring = ast.get_docstring(ast.parse((FOLDER / f"{name}.py").read_text("utf-8"))) or ""
    return docstring.partition(EXTRAS)[0]


def _setup() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    installed = [found for name in PACKAGES.split() for found in metadata.distributions(name=name)]
    return (
        f"{model[1] if model else platform.processor()}, {os.cpu_count()} logical cores, "
        f"{platform.system()} on {platform.machine()}. Python {platform.python_version()}, "
        f"{', '.join(f'{found.name} {found.version}' for found in installed)}."
    )
