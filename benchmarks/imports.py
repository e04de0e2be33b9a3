"""What importing the library costs, NumPy included.

A new interpreter times the import statement alone, so its own start-up flatters neither side.
Bytecode is cached, in a fresh folder for both. Each figure is the best of 50 interleaved runs.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks import Row

OURS, THEIRS = "import msgflux, msgflux.nn", "import numpy"


def seconds(statement: str, cache: str) -> float:
    code = f"from time import perf_counter as now; t = now(); {statement}; print(now() - t)"
    env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", code], env=env))


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        times = [(seconds(OURS, cache), seconds(THEIRS, cache)) for _ in range(51)]
    ours, theirs = map(min, zip(*times[1:], strict=True))
    yield Row(f"`{OURS}`", f"`{THEIRS}`", ours, theirs)
