"""msgflux measured against its peers, as ratios taken in one run.

    python -m benchmarks          # every benchmark
    python -m benchmarks calls    # some of them

A benchmark is a file in this folder whose name has no leading underscore. Its docstring gives the
method, and its `rows()` yields a `Row` for each comparison, most often from `compare`.
"""

from benchmarks._measure import Row, compare

__all__ = ["Row", "compare"]
