"""What an evaluation found."""

import math
import os
from collections.abc import Sequence
from typing import Any, Literal, Self

from msgflux.evals._case import Case
from msgflux.evals._files import case_fields, read_report, write_report
from msgflux.evals._interval import interval, mean_of
from msgflux.evals._text import lines_of


class Report:
    """The cases of an evaluation, and what they come to. Print it for the answer.

    Stopped cases are in no mean. If all have stopped, the means and the interval are NaN.

    Attributes:
        cases: One for each tape, in their order.
        better: The cases that score more than their baseline.
        worse: Those that score less.
        same: Those that score the same.
        stopped: Those that have no score.
        mean: The new module's mean score.
        baseline: The baseline's.
        interval: The 95% interval of `mean - baseline`, as its two ends.
        live_calls: How many external calls were really made, for both sides.
        tokens: The mean tokens of a request with the new module.
        baseline_tokens: The same for the baseline.
        seconds: The mean time of a request with the new module.
        baseline_seconds: The same for the baseline.
        notes: What to know before trusting the figures.
    """

    def __init__(self, cases: Sequence[Case], notes: Sequence[str] = ()) -> None:
        self.cases, self.notes = [*cases], [*notes]
        self.better, self.worse, self.same, self.stopped = (
            [case for case in cases if case.outcome == outcome]
            for outcome in ("better", "worse", "same", "stopped")
        )
        scored = [case for case in cases if case.outcome != "stopped"]

        def each(field: str) -> list[float]:
            return [getattr(case, field) for case in scored]

        self.mean, self.baseline = mean_of(each("score")), mean_of(each("baseline"))
        self.interval = interval(each("score"), each("baseline"))
        self.live_calls = sum(case.live_calls + case.baseline_live_calls for case in cases)
        self.tokens, self.baseline_tokens = map(mean_of, (each("tokens"), each("baseline_tokens")))
        self.seconds, self.baseline_seconds = (
            mean_of(each("seconds")),
            mean_of(each("baseline_seconds")),
        )

    @property
    def verdict(self) -> Literal["better", "worse", "unclear", "same", "stopped"]:
        """`"better"` or `"worse"` only if the interval leaves out zero.

        Otherwise it is `"same"` if no score has changed, `"stopped"` if every case has stopped,
        or else `"unclear"`.
        """
        if not (self.better or self.worse):
            return "same" if self.same else "stopped"
        low, high = self.interval
        return "better" if low > 0 else "worse" if high < 0 else "unclear"

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write it to a folder, with all its tapes, as privately as a tape.

        Raises:
            ArgumentError: The folder holds anything but an earlier report, which is replaced.
        """
        write_report(folder, self.cases, self.notes)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote. The tapes stay in the folder until they are asked for.

        Raises:
            TapeError: The folder holds no report, or a damaged one.
        """
        return cls(*read_report(folder))

    def __str__(self) -> str:
        return "\n".join(lines_of(self))

    def __repr__(self) -> str:
        return f"<Report of {len(self.cases):,} cases: {self.verdict}>"


def as_json(report: Report) -> dict[str, Any]:
    """As `msgflux eval --json` prints it."""
    figures = ("mean", "baseline", "tokens", "baseline_tokens", "seconds", "baseline_seconds")
    is_scored = not math.isnan(report.mean)
    return {
        "verdict": report.verdict,
        **{name: getattr(report, name) if is_scored else None for name in (*figures, "interval")},
        **{name: len(getattr(report, name)) for name in ("better", "worse", "same", "stopped")},
        "live_calls": report.live_calls,
        "notes": report.notes,
        "cases": [{"outcome": case.outcome, **case_fields(case)} for case in report.cases],
    }
