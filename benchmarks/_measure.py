"""Time two ways of doing the same work, on a machine that may be busy with other things."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass


class Skipped(Exception):
    """Raised by a benchmark that lacks something optional. The message says what to supply."""


@dataclass(frozen=True)
class Row:
    """One comparison. Both figures are costs, such as seconds or bytes, so lower is better.

    Attributes:
        work: What both sides did.
        peer: What msgflux is compared with.
        ours: The figure for msgflux.
        theirs: The figure for the peer.
        target: The highest ratio that passes, or `None` for a row that only informs.
        unit: `"s"`, `"B"`, or the name of anything else that is counted.
    """

    work: str
    peer: str
    ours: float
    theirs: float
    target: float | None = None
    unit: str = "s"

    @property
    def ratio(self) -> float:
        """Our cost, as a multiple of the peer's."""
        return self.ours / self.theirs

    @property
    def missed(self) -> bool:
        """Whether there is a target, and the ratio does not meet it."""
        return self.target is not None and not self.ratio <= self.target


def compare(
    work: str,
    peer: str,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    *,
    target: float | None = None,
    operations: int = 1,
    repeats: int = 200,
    pick: Callable[[Sequence[float]], float] = min,
) -> Row:
    """Time both sides in turn, after one warm-up each, and report seconds per operation.

    The sides alternate, and so does which goes first, so a slow spell falls on both. Keep a repeat
    to a few milliseconds where you can: some repeats then escape every interruption. The garbage
    collector stays on, as it does in a service.

    Args:
        work: What both sides do.
        peer: What `theirs` uses.
        ours: Does the work with msgflux.
        theirs: Does the same work with the peer.
        target: The highest ratio that passes.
        operations: How many operations one call of either side performs. Loop inside the
            functions, so that the cost of calling them does not blur a small figure.
        repeats: How often each side is timed.
        pick: Reduces one side's times to a figure. Noise only adds to computation, hence `min`;
            use `statistics.median` for work that waits or whose cost varies by nature.
    """
    times = race({"ours": ours, "theirs": theirs}, operations, repeats, pick)
    return Row(work, peer, times["ours"], times["theirs"], target)


def race(
    sides: Mapping[str, Callable[[], object]],
    operations: int = 1,
    repeats: int = 200,
    pick: Callable[[Sequence[float]], float] = min,
) -> dict[str, float]:
    """Return the seconds per operation of any number of sides, timed as in `compare`."""
    order = list(sides.items())
    times: dict[str, list[float]] = {name: [] for name in sides}
    for run in sides.values():
        run()
    gc.collect()
    for _ in range(repeats):
        for name, run in order:
            start = time.perf_counter()
            run()
            times[name].append((time.perf_counter() - start) / operations)
        order.reverse()
    return {name: pick(found) for name, found in times.items()}
