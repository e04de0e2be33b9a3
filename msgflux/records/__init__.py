"""What a tape holds, and its file.

A `CallLog` (`_log`) turns calls into entries (`_entry`), whose keys `_keys` works out. `_write` and
`_read` are the two sides of the file, and `_schema` checks its lines.
"""

from msgflux.records._entry import Entry, ErrorSummary

__all__ = ["Entry", "ErrorSummary"]
