"""What other packages use of `runtime`, and users do not."""

from msgflux.runtime._call import Status
from msgflux.runtime._context import (
    current_scope,
    enter,
    intercepting,
    is_watched,
    isolated,
    leave,
    process,
)
from msgflux.runtime._current import decide, recorded_decisions, trace_headers
from msgflux.runtime._events import (
    Channel,
    Listener,
    attempting,
    current_listener,
    emit_in,
    is_listening,
    relay,
)
from msgflux.runtime._interceptors import Interceptor, Proceed, run_through
from msgflux.runtime._keys import Decisions, Label, Place, Position, stored_label
from msgflux.runtime._observers import log_failure
from msgflux.runtime._tracked import (
    TrackedCall,
    continue_trace,
    current_call,
    new_run,
    next_call_id,
    positioned,
    tracked,
)

__all__ = [
    "Channel",
    "Decisions",
    "Interceptor",
    "Label",
    "Listener",
    "Place",
    "Position",
    "Proceed",
    "Status",
    "TrackedCall",
    "attempting",
    "continue_trace",
    "current_call",
    "current_listener",
    "current_scope",
    "decide",
    "emit_in",
    "enter",
    "intercepting",
    "is_listening",
    "is_watched",
    "isolated",
    "leave",
    "log_failure",
    "new_run",
    "next_call_id",
    "positioned",
    "process",
    "recorded_decisions",
    "relay",
    "run_through",
    "stored_label",
    "trace_headers",
    "tracked",
]
