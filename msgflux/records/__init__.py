"""What a tape holds, and its file.

A `CallLog` (`_log`) turns calls into entries (`_entry`). `_capture` takes their values, `_keys`
works out their keys, and `_work` sees which are outlived. The flight recorder's log is `_bounded`,
and keeps a `_selection` by the `_kinds` of its failures. `_write` and `_read` are the two sides of
the file. `_line` keeps each line within the limits, and `_schema` checks its fields.
`_usage` counts the tokens of entries, and `_runs` ties a recording to its durable run.
"""

from msgflux.records._entry import Entry, ErrorSummary

__all__ = ["Entry", "ErrorSummary"]
