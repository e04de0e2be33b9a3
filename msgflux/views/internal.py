"""What other packages use of `views`, and users do not."""

from msgflux.views._chrome import chrome_trace
from msgflux.views._details import detailed_lines
from msgflux.views._diff import Parting, find_parting, in_outcome, partings
from msgflux.views._html import embedded, page
from msgflux.views._render import as_text, columns, duration, facts, padded, render
from msgflux.views._stats import Statistics

__all__ = [
    "Parting",
    "Statistics",
    "as_text",
    "chrome_trace",
    "columns",
    "detailed_lines",
    "duration",
    "embedded",
    "facts",
    "find_parting",
    "in_outcome",
    "padded",
    "page",
    "partings",
    "render",
]
