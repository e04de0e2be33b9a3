"""What other packages use of `runtime`, and users do not."""

from msgflux.runtime._call import Status
from msgflux.runtime._context import (
    TRACKED,
    current_scope,
    enter,
    intercepting,
    is_watched,
    isolated,
    leave,
    observed_only,
    process,
)
from msgflux.runtime._current import (
    decide,
    drops_when,
    is_dropped,
    lapse_around,
    on_lapse,
    on_wait,
    recorded_decisions,
    trace_headers,
)
from msgflux.runtime._events import (
    INNER_DELTA,
    Channel,
    Commitment,
    Listener,
    attempting,
    current_listener,
    emit_in,
    inner_deltas,
    is_listening,
    relay,
)
from msgflux.runtime._external import Ending, External, Safety
from msgflux.runtime._interceptors import Interceptor, Proceed, run_through
from msgflux.runtime._keys import (
    Decisions,
    Label,
    Place,
    Position,
    PositionKind,
    digest,
    stored_label,
)
from msgflux.runtime._observers import log_failure
from msgflux.runtime._stream import drop_inner_deltas, next_event
from msgflux.runtime._threads import follow_threads
from msgflux.runtime._tokens import TokenTally, tokens_in
from msgflux.runtime._tracked import (
    TrackedCall,
    continue_trace,
    current_call,
    in_observer,
    network_guard,
    new_run,
    next_call_id,
    positioned,
    tracked,
)
from msgflux.runtime._work import follow_async_work
