"""What other packages use of `values`, and users do not."""

from msgflux.values._compare import Difference, first_difference, in_members, in_text, in_value
from msgflux.values._decode import Decoder
from msgflux.values._describe import describe, fact, outline, spec_text, text_of
from msgflux.values._encode import class_name, encode
from msgflux.values._redact import DEFAULT_POLICY, REDACTED, Policy, policy_of
from msgflux.values._secrets import Secret, without_secrets
from msgflux.values._snapshots import Snapshots
from msgflux.values._spec import input_specs, output_specs
