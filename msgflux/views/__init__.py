"""Tapes as text, HTML, differences and statistics. A view reads `CallLog`s and prints nothing.

- One tape: `_tree` is its calls as text. `_html` is the waterfall, made from the files in
  `viewer/`, and `_chrome` is a trace for Perfetto.
- Two tapes: `_diff` finds the calls that differ.
- Many tapes: `_listing` has a line for each tape's `_summary`, and `_stats` a line for each path.
- Shared by these: `_text` formats durations and columns, and `_timing` finds a call's own time.
"""

__all__: list[str] = []
