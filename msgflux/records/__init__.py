"""What a tape holds, and its file.

A `CallLog` (`_log`) turns calls into entries (`_entry`). `_capture` takes their values, `_keys`
works out their keys, and `_tasks` sees which are outlived. `_write` and `_read` are the two sides
of the file, and `_schema` checks its lines.
"""

from msgflux.records._entry import Entry, ErrorSummary

__all__ = ["Entry", "ErrorSummary"]
