"""Draw every ratio that has a target."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks._measure import Row

MET, MISSED = "#4a8fc2", "#e08a2e"
WIDEST = 2.0  # a longer bar is cut off, and keeps its figure


def draw(results: Mapping[str, Sequence[Row]], path: Path) -> None:
    """Save a bar for each row, with a gap between benchmarks."""
    places: list[float] = []
    rows: list[Row] = []
    for group, some in enumerate(filter(None, results.values())):
        for row in some:
            if row.target is not None:
                places.append(len(rows) + group / 2)
                rows.append(row)

    figure = Figure((10, 1.3 + 0.25 * max(places, default=1)), layout="constrained")
    axes = figure.subplots()
    for place, row in zip(places, rows, strict=True):
        axes.barh(place, min(row.ratio, WIDEST), 0.7, color=MISSED if row.missed else MET)
        axes.vlines(row.target, place - 0.45, place + 0.45, "black")
        axes.text(WIDEST + 0.03, place, f"{row.ratio:.2f}", va="center", size=9)
    labels = [f"{row.work} / {row.peer}".replace("`", "") for row in rows]
    axes.set_yticks(places, labels, size=9)
    axes.set(xlim=(0, WIDEST), ylim=(max(places, default=0) + 0.8, -0.8))
    axes.set_xlabel("our cost over the peer's (lower is better)")
    axes.axvline(1, color="grey", linestyle=":", zorder=0)
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    target = Line2D([], [], color="black", marker="|", markersize=12, linestyle="")
    keys = [Patch(color=MET), Patch(color=MISSED), target]
    figure.legend(keys, ["met", "missed", "target"], loc="outside upper right", ncols=3)
    figure.savefig(path, dpi=110)
