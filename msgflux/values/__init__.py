"""What may be kept of a value.

`_spec` gives its outline. `_encode` takes a snapshot as JSON data, less what `_redact` and
`_secrets` leave out, and `_decode` rebuilds the value or one of the `_standins`. `_builtins`,
`_objects`, `_exceptions`, `_http`, `_rows` and `_textual` each do both for one kind of value,
through a `_writer` and a `_reader`, and with `_classes`. `_excerpts` takes only its beginning.

A repeated part is worked out once (`_snapshots`, `_frozen`), and held once in memory (`_pool`) and
in a file (`_references`). `_describe` shows a snapshot as text, `_compare` and `_rounding` tell two
apart, and `_in_place` applies one to a live value.
"""

from msgflux.values._redact import Redactor
from msgflux.values._spec import Spec
from msgflux.values._standins import Missing, Record

__all__ = ["Missing", "Record", "Redactor", "Spec"]
