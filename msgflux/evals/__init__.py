"""Tries a change on recorded requests, and says whether it is better.

`_evaluate` goes through the tapes, and `_comparison` makes a `_case` of each: it runs each `_side`,
and gets their `_scores`. A `_report` holds the cases and the `_interval` of their difference, and
`_text` puts it in words. `_shelves` keep the tapes out of memory, and `_files` is a saved report.
"""

from msgflux.evals._case import Case
from msgflux.evals._evaluate import aevaluate, evaluate
from msgflux.evals._report import Report

__all__ = ["Case", "Report", "aevaluate", "evaluate"]
