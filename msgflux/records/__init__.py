"""Entries, and the tape file."""

from msgflux.records._entry import Entry, ErrorSummary

__all__ = ["Entry", "ErrorSummary"]
