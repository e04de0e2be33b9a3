"""What other packages use of `values`, and users do not."""

from msgflux.values._builtins import BASES
from msgflux.values._classes import class_name, imported_class, stable_name
from msgflux.values._compare import (
    Difference,
    compared_fields,
    first_difference,
    in_members,
    in_text,
    in_value,
)
from msgflux.values._decode import Decoder, InertDecoder
from msgflux.values._describe import describe, describe_whole, fact, outline, spec_text, text_of
from msgflux.values._encode import encode
from msgflux.values._exceptions import errors_in, without_data
from msgflux.values._excerpts import excerpt, text_excerpt
from msgflux.values._in_place import change_in_place
from msgflux.values._pool import bytes_of
from msgflux.values._readable import readable
from msgflux.values._redact import (
    DEFAULT_POLICY,
    REDACTED,
    VERBATIM,
    WHOLE,
    Policy,
    fits_text,
    policy_of,
)
from msgflux.values._references import SHARED, Packer, Unpacker
from msgflux.values._rounding import is_close
from msgflux.values._secrets import REQUEST_SECRETS, Secret, without_secrets
from msgflux.values._snapshots import Snapshots, tagged
from msgflux.values._spec import MOST_SPECS, input_specs, output_specs
from msgflux.values._texts import texts_in
from msgflux.values._writer import MAX_ITEMS
