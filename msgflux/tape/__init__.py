"""The tape, and the records on it.

`Tape` (`_tape`) does little itself: `records` keeps its entries, `replay` runs them again, `views`
shows them, and `autodiff` gives its gradients, whose norms `_gradients` writes on the entries.
"""

from msgflux.records import Entry, ErrorSummary
from msgflux.tape._tape import Tape
from msgflux.values import Missing, Record, Redactor, Spec

__all__ = ["Entry", "ErrorSummary", "Missing", "Record", "Redactor", "Spec", "Tape"]
