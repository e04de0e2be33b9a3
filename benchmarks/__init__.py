"""msgflux measured against its peers, as ratios taken in one run.

    python -m benchmarks                 # those on the performance page
    python -m benchmarks calls memory    # these alone; --help names them all
    python -m benchmarks --write         # those on the page, into docs/performance.md

A benchmark is a file in this folder whose name has no leading underscore. Its docstring gives the
method, and its `rows()` yields a `Row` for each comparison, most often from `compare`. It asserts
that the work was done correctly. No timing makes it fail.
"""

from benchmarks._measure import Row, compare, race

__all__ = ["Row", "compare", "race"]
