"""The tape, and the records on it."""

from msgflux.tape._entry import Entry, ErrorSummary
from msgflux.tape._redact import Redactor
from msgflux.tape._spec import Spec
from msgflux.tape._standins import Missing, Record
from msgflux.tape._tape import Tape

__all__ = ["Entry", "ErrorSummary", "Missing", "Record", "Redactor", "Spec", "Tape"]
