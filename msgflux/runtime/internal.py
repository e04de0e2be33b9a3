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
    Commitment,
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
