"""The tape, and the records on it."""

from msgflux.records import Entry, ErrorSummary
from msgflux.tape._tape import Tape
from msgflux.values import Missing, Record, Redactor, Spec

__all__ = ["Entry", "ErrorSummary", "Missing", "Record", "Redactor", "Spec", "Tape"]
