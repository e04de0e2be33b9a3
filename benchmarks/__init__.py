"""msgflux measured against its peers, as ratios taken in one run.

    python -m benchmarks                  # every benchmark
    python -m benchmarks calls            # some of them
    python -m benchmarks --write          # every benchmark, into docs/performance.md
    python -m benchmarks --write calls    # some of them; the page keeps the others' figures

A benchmark is a file in this folder whose name has no leading underscore. Its docstring gives the
method, and its `rows()` yields a `Row` for each comparison, most often from `compare`.
"""

from benchmarks._measure import Row, Skipped, compare, race

__all__ = ["Row", "Skipped", "compare", "race"]
