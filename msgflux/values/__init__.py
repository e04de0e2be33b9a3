"""What may be kept of a value.

`_spec` gives its outline. `_encode` takes a snapshot as JSON data, less what `_redact` and
`_secrets` leave out, and `_decode` rebuilds the value or one of the `_standins`. `_describe` shows
a snapshot as text, and `_compare` finds where two differ.
"""

from msgflux.values._redact import Redactor
from msgflux.values._spec import Spec
from msgflux.values._standins import Missing, Record

__all__ = ["Missing", "Record", "Redactor", "Spec"]
