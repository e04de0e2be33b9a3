"""Find the benchmarks, and run each in a process of its own, so that none disturbs the next."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks._measure import Row

FOLDER = Path(__file__).parent

# Numeric libraries read these once, as they load.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


def names() -> list[str]:
    """Return the names of all benchmarks, without importing them or their peers."""
    return sorted(path.stem for path in FOLDER.glob("[!_]*.py"))


def run(name: str) -> list[Row]:
    """Run one benchmark. Whatever it prints goes to standard error.

    Raises:
        subprocess.CalledProcessError: If the benchmark fails.
    """
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "rows.json")
        subprocess.run(
            [sys.executable, "-m", "benchmarks._run", name, results],
            cwd=FOLDER.parent,
            env=os.environ | ONE_THREAD,
            stdout=sys.stderr,
            check=True,
        )
        return [Row(**fields) for fields in json.loads(results.read_text())]


def _measure_here(name: str, results: str) -> None:
    try:
        rows = list(importlib.import_module(f"benchmarks.{name}").rows())
    except ModuleNotFoundError as error:
        sys.exit(f"{name}: {error}; run `pip install -e . --group benchmarks`")
    if not rows:
        sys.exit(f"{name}: rows() yielded nothing")
    Path(results).write_text(json.dumps([asdict(row) for row in rows]))


if __name__ == "__main__":
    _measure_here(*sys.argv[1:])
