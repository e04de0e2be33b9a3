"""Specs, snapshots and redaction."""

from msgflux.values._redact import Redactor
from msgflux.values._spec import Spec
from msgflux.values._standins import Missing, Record

__all__ = ["Missing", "Record", "Redactor", "Spec"]
