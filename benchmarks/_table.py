"""Lay rows out as a Markdown table that also reads well in a terminal."""

from collections.abc import Iterable

from benchmarks._measure import Row

HEADER = ("work", "peer", "ours", "theirs", "ratio")
SCALES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}


def table(rows: Iterable[Row]) -> str:
    """Return the table, with its columns aligned."""
    body = [_cells(row) for row in rows]
    widths = [max(map(len, column)) for column in zip(HEADER, *body, strict=True)]
    rule = tuple("-" * width for width in widths)
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths))} |" for line in (HEADER, rule, *body)
    )


def _cells(row: Row) -> tuple[str, ...]:
    ours, theirs = _figure(row.ours, row.unit), _figure(row.theirs, row.unit)
    return row.work, row.peer, ours, theirs, _number(row.ratio)


def _figure(value: float, unit: str) -> str:
    scales = SCALES.get(unit, [(1, unit)])
    size, name = next((scale for scale in scales if value >= scale[0]), scales[-1])
    return f"{_number(value / size)} {name}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
