"""How far the mean of paired differences may be from the true one."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

_Z = NormalDist().inv_cdf(0.975)


def interval(scores: Sequence[float], baselines: Sequence[float]) -> tuple[float, float]:
    """A 95% t interval, after adding two made-up cases that show no gain.

    Most requests score the same on both sides, and a few give a plain t interval too little spread:
    three better cases of three would give it none. So half a case is added at the largest
    difference, half a case at its opposite, and one at zero. For scores of 0 and 1, that is the
    adjustment of Agresti and Min (2005).
    """
    differences = [new - old for new, old in zip(scores, baselines, strict=True)]
    if not differences:
        return math.nan, math.nan
    lowest, highest = min(*scores, *baselines), max(*scores, *baselines)
    largest = max(map(abs, differences)) or (highest - lowest) or 1.0
    scaled, count = [one / largest for one in differences], len(differences) + 2
    mean = math.fsum(scaled) / count
    variance = (math.fsum(one * one for one in scaled) + 1) / count - mean * mean
    reach = _t(max(len(differences) - 1, 1)) * math.sqrt(variance / count)
    low, high = (mean - reach) * largest, (mean + reach) * largest
    return (max(low, -1.0), min(high, 1.0)) if lowest >= 0 and highest <= 1 else (low, high)


def mean_of(values: Sequence[float]) -> float:
    return fmean(values) if values else math.nan


def _t(freedom: int) -> float:
    """Student's 97.5th percentile, by Fisher's series: within 1% from two degrees of freedom."""
    z = _Z
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + math.fsum(term / freedom**power for power, term in enumerate(terms, 1))
