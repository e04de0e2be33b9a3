"""What other packages use of `runtime`, and users do not."""

from msgflux.runtime._call import (
    StandIn,
    Status,
    begin_outermost,
    call_cell,
    current_call,
    is_internal,
    log_failure,
    next_call_id,
    trace_headers,
)
from msgflux.runtime._context import Scope, current_scope, enter, leave, merge, process
from msgflux.runtime._events import (
    Channel,
    Listener,
    attempt,
    current_listener,
    is_listening,
    relay,
)
from msgflux.runtime._intercept import Answer, recorded_timing

__all__ = [
    "Answer",
    "Channel",
    "Listener",
    "Scope",
    "StandIn",
    "Status",
    "attempt",
    "begin_outermost",
    "call_cell",
    "current_call",
    "current_listener",
    "current_scope",
    "enter",
    "is_internal",
    "is_listening",
    "leave",
    "log_failure",
    "merge",
    "next_call_id",
    "process",
    "recorded_timing",
    "relay",
    "trace_headers",
]
