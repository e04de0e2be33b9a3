"""Find the benchmarks, and run each in a process of its own, so that none disturbs the next."""

import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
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
    """Return a benchmark's rows, or raise what it raised."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_rows, name).result()


def _rows(name: str) -> list[Row]:
    os.environ.update(ONE_THREAD)
    try:
        return list(importlib.import_module(f"benchmarks.{name}").rows())
    except ModuleNotFoundError as error:
        raise SystemExit(f"{name}: {error}; run `pip install -e . --group benchmarks`") from None
