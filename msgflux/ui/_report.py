"""A saved evaluation: its verdict, its cases, and each of those as a comparison."""

import functools
import os
from typing import Any

from starlette.datastructures import QueryParams

from msgflux.basics.internal import choice
from msgflux.errors import ArgumentError, TapeError
from msgflux.evals import Case, Report
from msgflux.evals.internal import (
    compared_files,
    label_of,
    report_file,
    summary_lines,
    tapes_folder,
)
from msgflux.store.internal import absolute
from msgflux.ui._app import Readers, Writers, number_in
from msgflux.ui._tapes import Tapes
from msgflux.values.internal import fact

_OUTCOMES = ("worse", "better", "stopped", "same")
_PAGE = 50


class _Loaded:
    """One saved report, with its cases in the order of the lists."""

    def __init__(self, path: str) -> None:
        self.report = Report.load(path)
        self.numbers = {case: number for number, case in enumerate(self.report.cases)}
        self.lists = {
            outcome: sorted(getattr(self.report, outcome), key=_by_change) for outcome in _OUTCOMES
        }


class ReportSite:
    def __init__(self, folder: str) -> None:
        self._path = path = absolute(folder)
        self._tapes = Tapes(tapes_folder(path), path, "The report may have been saved again since.")
        self._load = functools.lru_cache(1)(lambda stamp: _Loaded(path))
        self._current()  # so that a damaged one is refused at the start
        self.readers: Readers = {
            "site": lambda _: {"kind": "report", "path": path},
            "report": self._overview,
            "case": self._case,
            "ask": self._tapes.ask,
        }
        self.writers: Writers = {}

    def _current(self) -> _Loaded:
        """Another evaluation may have taken its place."""
        status = os.stat(report_file(self._path))
        return self._load((status.st_ino, status.st_mtime_ns))

    def _overview(self, query: QueryParams) -> object:
        loaded = self._current()
        report, first = loaded.report, next((o for o in _OUTCOMES if loaded.lists[o]), "worse")
        outcome = choice("outcome", query.get("outcome", first), _OUTCOMES)
        cases, start = loaded.lists[outcome], number_in(query, "start")
        is_scored = report.verdict != "stopped"
        return {
            "verdict": report.verdict,
            "lines": [*summary_lines(report)],
            "notes": report.notes,
            "gain": [report.mean - report.baseline, *report.interval] if is_scored else None,
            "counts": {name: len(some) for name, some in loaded.lists.items()},
            "outcome": outcome,
            "rows": [self._row(case, loaded) for case in cases[start : start + _PAGE]],
            "more": start + _PAGE if start + _PAGE < len(cases) else None,
        }

    def _row(self, case: Case, loaded: _Loaded) -> dict[str, Any]:
        row: dict[str, Any] = {
            "number": loaded.numbers[case],
            "label": label_of(case),
            **{name: getattr(case, name) for name in ("outcome", "score", "baseline", "stop")},
            "feedback": [(name, fact(value)) for name, value in case.feedback.items()],
        }
        try:
            before, after = (self._tapes.open(name).summary for name in compared_files(case))
        except (TapeError, OSError):  # the case's own page says why
            return row
        return row | {"request": before.request, "answers": [before.answer, after.answer]}

    def _case(self, query: QueryParams) -> object:
        loaded = self._current()
        if (number := number_in(query, "number")) >= len(loaded.report.cases):
            raise ArgumentError(f"The report has no case {number}.")
        case = loaded.report.cases[number]
        alike = loaded.lists[case.outcome]
        beside = [None, *(loaded.numbers[one] for one in alike), None]
        at = alike.index(case)
        return {
            **self._row(case, loaded),
            **self._tapes.comparison(*compared_files(case)),
            "position": [at + 1, len(alike)],
            "previous": beside[at],
            "next": beside[at + 2],
        }


def _by_change(case: Case) -> float:
    """The largest first."""
    return -abs((case.score or 0) - (case.baseline or 0))
