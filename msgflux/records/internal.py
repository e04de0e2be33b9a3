"""What other packages use of `records`, and users do not."""

from msgflux.records._bounded import BoundedLog
from msgflux.records._capture import at_end, new_entry, shown_attributes
from msgflux.records._entry import (
    Fate,
    Values,
    arguments_of,
    children_of,
    decisions_of,
    external_of,
    has_values,
    is_open,
    is_partial,
    named_values,
    position_of,
    role_of,
    subtree,
    summarise,
    values_of,
)
from msgflux.records._keys import placed
from msgflux.records._kinds import failures_since
from msgflux.records._log import CallLog, Recorder
from msgflux.records._read import entries_in, read_into
from msgflux.records._runs import DURABLE_RUN, durable_run
from msgflux.records._usage import own_usage, total_tokens, usage_of
from msgflux.records._write import entry_line, file_lines, write_file
