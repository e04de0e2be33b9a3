"""Time two ways of doing the same work, on a machine that may be busy with other things."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Row:
    """One comparison. Both figures are costs, such as seconds or bytes, so lower is better.

    Attributes:
        work: What both sides did.
        peer: What msgflux is compared with.
        ours: The figure for msgflux.
        theirs: The figure for the peer.
        unit: `"s"`, `"B"`, or the name of anything else that is counted.
        on_page: Whether the performance page shows this row, if it shows the benchmark at all.
    """

    work: str
    peer: str
    ours: float
    theirs: float
    _: KW_ONLY
    unit: str = "s"
    on_page: bool = True

    @property
    def ratio(self) -> float:
        """Our cost, as a multiple of the peer's."""
        return self.ours / self.theirs


def compare(
    work: str,
    peer: str,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    *,
    operations: int = 1,
    repeats: int = 200,
    pick: Callable[[Sequence[float]], float] = min,
    clock: Callable[[], float] = time.perf_counter,
    on_page: bool = True,
) -> Row:
    """Return the row for two sides, timed by `race`."""
    times = race({"ours": ours, "theirs": theirs}, operations, repeats, pick, clock)
    return Row(work, peer, times["ours"], times["theirs"], on_page=on_page)


def race(
    sides: Mapping[str, Callable[[], object]],
    operations: int = 1,
    repeats: int = 200,
    pick: Callable[[Sequence[float]], float] = min,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Time the sides in turn, after one warm-up each, and return their seconds per operation.

    The order is reversed after each round, so a slow spell falls on all sides. Keep a repeat to a
    few milliseconds where you can: some repeats then escape every interruption. The garbage
    collector stays on, as it does in a service.

    Args:
        sides: Functions that do the same work, by name.
        operations: How many operations one call of a side performs. Loop inside the functions, so
            that the cost of calling them does not blur a small figure.
        repeats: How often each side is timed.
        pick: Reduces one side's times to a figure. Noise only adds to computation, hence `min`;
            use `statistics.median` for work that waits or whose cost varies by nature.
        clock: Reads the time. `time.process_time` counts this process's CPU, in all its threads.
    """
    order = list(sides.items())
    times: dict[str, list[float]] = {name: [] for name in sides}
    for run in sides.values():
        run()
    gc.collect()
    for _ in range(repeats):
        for name, run in order:
            start = clock()
            run()
            times[name].append((clock() - start) / operations)
        order.reverse()
    return {name: pick(found) for name, found in times.items()}
