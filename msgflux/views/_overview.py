"""Many tapes at a glance: how they fail, which steps cost most, and how that goes over time."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from msgflux.views._stats import percentile
from msgflux.views._summary import Step, Summary

_SHOWN = 8
_BARS = 40
_MINUTE, _HOUR, _DAY = 60, 3_600, 86_400
_WIDTHS = (1, 5, 15, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, _HOUR, 3 * _HOUR, 12 * _HOUR, _DAY)


def overview(newest_first: Iterable[Summary], most: int) -> dict[str, Any]:
    """JSON data on at most that many tapes."""
    tapes = [*itertools.islice(newest_first, most + 1)]
    is_part, tapes = len(tapes) > most, tapes[:most]
    failures = Counter(tape.failure for tape in tapes if tape.failure)
    return {
        "tapes": len(tapes),
        "isPart": is_part,
        "statuses": Counter(tape.status for tape in tapes),
        "failures": failures.most_common(_SHOWN),
        "otherFailures": max(len(failures) - _SHOWN, 0),
        "steps": _ranked_steps(tapes),
        "chart": _chart([tape for tape in tapes if tape.status != "empty"]),
    }


def _ranked_steps(tapes: Sequence[Summary]) -> dict[str, list[dict[str, Any]]]:
    """For each measure, the steps that have most of it."""
    alike: dict[tuple[str, str], list[Step]] = defaultdict(list)
    for step in (Step(*row) for tape in tapes for row in tape.steps):
        alike[step.path, step.name].append(step)
    ranked = {}
    for measure in ("errors", "time", "tokens"):
        amounts = +Counter(
            {key: sum(map(attrgetter(measure), some)) for key, some in alike.items()}
        )
        total = amounts.total()
        ranked[measure] = [
            {
                "path": path,
                "name": name,
                "calls": sum(step.calls for step in alike[path, name]),
                "amount": amount,
                "share": amount / total,
            }
            for (path, name), amount in amounts.most_common(_SHOWN)
        ]
    return ranked


def _chart(tapes: Sequence[Summary]) -> dict[str, Any] | None:
    """Bars of a round number of seconds each, from the oldest tape to the newest."""
    if not tapes:
        return None
    seconds = [tape.start_ns // 10**9 for tape in tapes]
    least = (max(seconds) - min(seconds)) / _BARS
    width = next((one for one in _WIDTHS if one > least), (int(least / _DAY) + 1) * _DAY)
    first = min(seconds) // width
    bars: list[list[Summary]] = [[] for _ in range(first, max(seconds) // width + 1)]
    for second, tape in zip(seconds, tapes, strict=True):
        bars[second // width - first].append(tape)
    return {"start": first * width, "width": width, "bars": [*map(_bar, bars)]}


def _bar(tapes: Sequence[Summary]) -> dict[str, int]:
    durations = sorted(tape.duration_ns for tape in tapes)
    return {
        "requests": len(tapes),
        "errors": sum(tape.status == "error" for tape in tapes),
        "median": percentile(durations, 50) or 0,
        "p95": percentile(durations, 95) or 0,
        "tokens": sum(tape.tokens for tape in tapes),
    }
