"""Draw every ratio that has a target."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks._measure import Row

MET, MISSED = "#4a8fc2", "#e08a2e"
WIDEST = 2.0  # a longer bar is cut off, and keeps its figure


def draw(results: Mapping[str, Sequence[Row]], path: Path) -> None:
    """Save a bar for each row, with a gap between benchmarks. Labels go above, to fit a phone."""
    bars: list[tuple[float, str, Row]] = []
    place = 0.0
    for some in filter(None, results.values()):
        for row in some:
            if row.target is not None:
                label = textwrap.fill(f"{row.work} / {row.peer}".replace("`", ""), 62)
                place += 1 + label.count("\n") * 0.45
                bars.append((place, label, row))
        place += 0.5

    figure = Figure((4.6, 1.3 + 0.34 * place), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(0, WIDEST), ylim=(place + 0.1, 0), yticks=[])
    for place, label, row in bars:
        axes.text(0.02, place - 0.22, label, va="bottom", size=9, in_layout=False)
        axes.barh(place, min(row.ratio, WIDEST), 0.3, color=MISSED if row.missed else MET)
        axes.vlines(row.target, place - 0.22, place + 0.22, "black")
        axes.text(WIDEST + 0.03, place, f"{row.ratio:.2f}", va="center", size=9)
    axes.set_xlabel("our cost over the peer's (lower is better)")
    axes.axvline(1, color="lightgrey", linestyle=":", zorder=0)
    axes.spines[["top", "right"]].set_visible(False)
    target = Line2D([], [], color="black", marker="|", markersize=12, linestyle="")
    keys = [Patch(color=MET), Patch(color=MISSED), target]
    figure.legend(keys, ["met", "missed", "target"], loc="outside upper right", ncols=3)
    figure.savefig(path, dpi=110)
