"""Find the benchmarks, and run each in a process of its own, so that none disturbs the next."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks._measure import Row, Skipped

FOLDER = Path(__file__).parent

# Numeric libraries read these once, as they load.
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


@dataclass(frozen=True)
class Result:
    """A benchmark's rows, or else a note that says why there are none."""

    rows: list[Row]
    note: str = ""
    failed: bool = False


def names() -> list[str]:
    """Return the names of all benchmarks, without importing them or their peers."""
    return sorted(path.stem for path in FOLDER.glob("[!_]*.py"))


def run(name: str) -> Result:
    """Run one benchmark. Whatever it prints goes to standard error."""
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "result.json")
        status = subprocess.call(
            [sys.executable, "-m", "benchmarks._run", name, results],
            cwd=FOLDER.parent,
            env=os.environ | ONE_THREAD,
            stdout=sys.stderr,
        )
        if status:
            return Result([], f"Failed with exit status {status}.", failed=True)
        found = json.loads(results.read_text())
        return Result([Row(**fields) for fields in found["rows"]], found["note"])


def _measure_here(name: str, results: str) -> None:
    try:
        result = Result(list(importlib.import_module(f"benchmarks.{name}").rows()))
    except ModuleNotFoundError as error:
        sys.exit(f"{name}: {error}; run `pip install -e . --group benchmarks`")
    except Skipped as reason:
        result = Result([], f"Skipped: {reason}.")
    if not (result.rows or result.note):
        sys.exit(f"{name}: rows() yielded nothing")
    Path(results).write_text(json.dumps(asdict(result)))


if __name__ == "__main__":
    _measure_here(*sys.argv[1:])
