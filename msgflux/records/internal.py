"""What other packages use of `records`, and users do not."""

from msgflux.records._entry import arguments_of, children_of, named_values, summarise, values_of
from msgflux.records._log import CallLog
from msgflux.records._read import read_into
from msgflux.records._write import file_lines, write_file

__all__ = [
    "CallLog",
    "arguments_of",
    "children_of",
    "file_lines",
    "named_values",
    "read_into",
    "summarise",
    "values_of",
    "write_file",
]
