"""A saved evaluation: its verdict, its cases, and each of those as a comparison."""

from typing import Any

from starlette.datastructures import QueryParams

from msgflux.basics.internal import choice
from msgflux.errors import ArgumentError, TapeError
from msgflux.evals import Case, Report
from msgflux.evals.internal import compared_files, label_of, summary_lines, tapes_folder
from msgflux.store.internal import absolute
from msgflux.ui._app import Readers, Writers, number_in
from msgflux.ui._tapes import Tapes
from msgflux.values.internal import fact

_OUTCOMES = ("worse", "better", "stopped", "same")
_PAGE = 50


class ReportSite:
    def __init__(self, folder: str) -> None:
        path = absolute(folder)
        self._report, self._tapes = Report.load(path), Tapes(tapes_folder(path), path)
        self._numbers = {case: number for number, case in enumerate(self._report.cases)}
        self._lists = {
            name: sorted(getattr(self._report, name), key=_by_change) for name in _OUTCOMES
        }
        self.readers: Readers = {
            "site": lambda _: {"kind": "report", "path": path},
            "report": self._overview,
            "case": self._case,
            "ask": self._tapes.ask,
        }
        self.writers: Writers = {}

    def _overview(self, query: QueryParams) -> object:
        report, first = self._report, next((o for o in _OUTCOMES if self._lists[o]), "worse")
        outcome = choice("outcome", query.get("outcome", first), _OUTCOMES)
        cases, start = self._lists[outcome], number_in(query, "start")
        is_scored = report.verdict != "stopped"
        return {
            "verdict": report.verdict,
            "lines": [*summary_lines(report)],
            "notes": report.notes,
            "gain": [report.mean - report.baseline, *report.interval] if is_scored else None,
            "counts": {name: len(some) for name, some in self._lists.items()},
            "outcome": outcome,
            "rows": [self._row(case) for case in cases[start : start + _PAGE]],
            "more": start + _PAGE if start + _PAGE < len(cases) else None,
        }

    def _row(self, case: Case) -> dict[str, Any]:
        row: dict[str, Any] = {
            "number": self._numbers[case],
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
        if (number := number_in(query, "number")) >= len(self._report.cases):
            raise ArgumentError(f"The report has no case {number}.")
        case = self._report.cases[number]
        alike = self._lists[case.outcome]
        beside = [None, *(self._numbers[one] for one in alike), None]
        at = alike.index(case)
        return {
            **self._row(case),
            **self._tapes.comparison(*compared_files(case)),
            "position": [at + 1, len(alike)],
            "previous": beside[at],
            "next": beside[at + 2],
        }


def _by_change(case: Case) -> float:
    """The largest first."""
    return -abs((case.score or 0) - (case.baseline or 0))
