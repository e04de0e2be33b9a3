"""Calls, and who watches or intercepts them. It knows nothing of modules or tensors.

A `Call` (`_call`) is what observers (`_observers`) see of one call. A `TrackedCall` (`_tracked`)
adds what msgflux itself needs, such as its key and decisions (`_keys`) and what it did outside
(`_external`), and is what interceptors (`_interceptors`) are given. `_context` says which observers
and interceptors apply here, and `_threads` carries that into users' threads. `_work` notes the
tasks and threads that a call starts. `_current` is what code inside a call can do with it.
`_events` and `_stream` carry its events.
"""

from msgflux.runtime._call import Call
from msgflux.runtime._context import ExecutionContext, dependency, metadata, register_global_hooks
from msgflux.runtime._current import annotate, traced
from msgflux.runtime._events import Event, aemit, emit
from msgflux.runtime._handle import RemovableHandle
from msgflux.runtime._observers import ForwardHooks
from msgflux.runtime._stream import Stream, astream

__all__ = [
    "Call",
    "Event",
    "ExecutionContext",
    "ForwardHooks",
    "RemovableHandle",
    "Stream",
    "aemit",
    "annotate",
    "astream",
    "dependency",
    "emit",
    "metadata",
    "register_global_hooks",
    "traced",
]
