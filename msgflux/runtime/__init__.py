"""Calls, contexts, observers, interceptors and events."""

from msgflux.runtime._call import Call, annotate, traced
from msgflux.runtime._context import ExecutionContext, ForwardHooks, register_global_hooks
from msgflux.runtime._events import Event, aemit, emit
from msgflux.runtime._handle import RemovableHandle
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
    "emit",
    "register_global_hooks",
    "traced",
]
