"""A report in words. The answer comes first."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from msgflux.basics.internal import printable, shorten
from msgflux.errors import TapeError
from msgflux.evals._case import Case, root_of
from msgflux.records.internal import has_values, values_of
from msgflux.tape import Tape
from msgflux.values.internal import describe, fact
from msgflux.views.internal import counted, duration

if TYPE_CHECKING:
    from msgflux.evals._report import Report

_REASONS, _EXAMPLES = 3, 5
_VERDICTS = {"better": "Better", "worse": "Worse", "unclear": "No clear difference"}


def lines_of(report: Report, reword: Callable[[str], str] = str) -> Iterator[str]:
    """`reword` is given each note and each stop, which are all that hold advice."""
    yield from map(printable, summary_lines(report))
    yield from (printable(f"Note: {reword(note)}") for note in report.notes)
    if report.stopped:
        yield from ("", "Stopped:")
        for first, *others in _by_reason(report.stopped)[:_REASONS]:
            more = f" and {len(others):,} more" if others else ""
            yield printable(f"  {label_of(first)}{more}: {reword(str(first.stop))}")
    worst = sorted(report.worse, key=lambda case: (case.score or 0) - (case.baseline or 0))
    if worst:
        yield from ("", "Worse:" if len(worst) <= _EXAMPLES else "The worst:")
        yield from (f"  {printable(_example(case))}" for case in worst[:_EXAMPLES])


def summary_lines(report: Report) -> Iterator[str]:
    if report.stopped:
        yield _stops(report, _by_reason(report.stopped))
    if report.verdict != "stopped":
        yield _verdict(report)
        yield from _figures(report)
    if report.live_calls:
        baseline = sum(case.baseline_live_calls for case in report.cases)
        share = f", {baseline:,} of them for the baseline" if baseline else ""
        yield f"{counted(report.live_calls, 'live call')}{share}."


def label_of(case: Case) -> str:
    """The id by which people know the request."""
    return fact(case.metadata.get("request_id", case.id), 60)


def _by_reason(stopped: list[Case]) -> list[list[Case]]:
    """The commonest first."""
    groups = defaultdict(list)
    for case in stopped:
        groups[_reason(case)].append(case)
    return sorted(groups.values(), key=len, reverse=True)


def _reason(case: Case) -> str:
    at = f"at {case.path!r}" if case.path else ""
    if case.cause == "call":
        return at or "in the outermost call"
    if case.cause == "baseline":
        return f"in the baseline {at}".rstrip()
    return "in score" if case.cause == "score" else "with a tape that cannot be used"


def _stops(report: Report, reasons: list[list[Case]]) -> str:
    places = [f"{len(cases):,} {_reason(cases[0])}" for cases in reasons[:_REASONS]]
    if others := sum(map(len, reasons[_REASONS:])):
        places.append(f"{others:,} elsewhere")
    count = f"{len(report.stopped):,} of {counted(len(report.cases), 'request')}"
    return f"{count} stopped ({', '.join(places)}). The scores leave those out."


def _verdict(report: Report) -> str:
    scored = len(report.cases) - len(report.stopped)
    on = f"on the other {scored:,}" if report.stopped else f"on {counted(scored, 'request')}"
    low, high = report.interval
    # Enough digits to show the interval's width, and on which side of zero its ends are.
    nearest = min(abs(low), abs(high)) if low > 0 or high < 0 else high - low
    digits = max(2, min(-math.floor(math.log10(min(nearest, high - low))), 9))
    mean, baseline = f"{report.mean:.{digits}f}", f"{report.baseline:.{digits}f}"
    if report.verdict == "same":
        return f"The same {on}: no score has changed, and their mean is {mean}."
    gain = f"{report.mean - report.baseline:+.{digits}f}"
    ends = f"{low:+.{digits}f} to {high:+.{digits}f}"
    verdict = _VERDICTS[report.verdict]
    return f"{verdict} {on}: {mean} against {baseline} ({gain}; 95% interval {ends})."


def _figures(report: Report) -> Iterator[str]:
    scored = [*report.better, *report.worse, *report.same]
    better, worse, same = map(len, (report.better, report.worse, report.same))
    line = f"{better:,} better, {worse:,} worse, {same:,} the same."
    errors = sum(bool(case.error) for case in scored)
    baseline_errors = sum(bool(case.baseline_error) for case in scored)
    if errors or baseline_errors:
        line += f" {counted(errors, 'error')} against {baseline_errors:,}. An error scores 0."
    yield line
    for side, field in (("new", "error"), ("baseline", "baseline_error")):
        found = Counter(error for case in scored if (error := getattr(case, field)))
        for error, times in found.most_common(1):
            yield f"Most common {side} error ({counted(times, 'request')}): {shorten(error, 300)}"
    tokens = f"{report.tokens:,.0f} tokens against {report.baseline_tokens:,.0f}, and "
    time = f"{duration(report.seconds * 1e9)} against {duration(report.baseline_seconds * 1e9)}"
    has_tokens = report.tokens or report.baseline_tokens
    yield f"Per request: {tokens if has_tokens else ''}an estimated {time}."


def _example(case: Case) -> str:
    scores = f"{label_of(case)} went from {case.baseline:g} to {case.score:g}"
    try:
        before, after = answer_of(case.baseline_tape), answer_of(case.new_tape)
    except (OSError, TapeError):  # a saved report may have lost its tapes
        return scores
    return f"{scores}: {before} → {after}"


def answer_of(tape: Tape) -> str:
    """The outcome of a run, in brief."""
    if (root := root_of(tape)) is None:
        return "nothing"
    if root.status != "ok":
        return shorten(str(root.error or root.status), 80)
    return describe(values_of(root).get("output"), 60) if has_values(root) else "an output"
