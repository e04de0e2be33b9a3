"""Tapes as text, HTML, differences and statistics. A view reads `CallLog`s and prints nothing.

- One tape: `_tree` is its calls as text, and `_chrome` is a trace for Perfetto.
- The viewer of one tape: `_html` makes its page from the files in `viewer/`, and `_viewer` its
  data. A call's `_sections` refer to values in a table of `_nodes`, which `_node_maker` fills
  from snapshots, as `_parts` and `_chat` lay them out.
- Two tapes: `_diff` finds the calls that differ.
- Many tapes: `_listing` has a line for each tape's `_summary`, and `_stats` a line for each path.
  `_overview` adds summaries up, for the list in a browser.
- Shared by these: `_text` formats durations and columns, `_timing` finds a call's own time, and
  `_origins` the call in which an error began.
"""

__all__: list[str] = []
