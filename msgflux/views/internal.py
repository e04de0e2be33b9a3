"""What other packages use of `views`, and users do not."""

from msgflux.views._chrome import chrome_trace
from msgflux.views._diff import CallDifference, call_differences, first_difference, in_outcome
from msgflux.views._html import embedded, page, viewer_script, viewer_style
from msgflux.views._listing import listing
from msgflux.views._origins import origins
from msgflux.views._overview import overview
from msgflux.views._stats import Statistics
from msgflux.views._summary import STATUSES, Summary, main_call, summary_of
from msgflux.views._text import as_text, counted, duration
from msgflux.views._timing import time_covered
from msgflux.views._tree import render, tree
from msgflux.views._viewer import Viewer
