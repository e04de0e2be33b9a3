"""Threads, loops and permits: how plain and async code call each other. It knows nothing of calls.

`_modes` is the way in: logic that waits through a `Mode` serves both kinds of caller. Below it,
`_thread_calls` runs blocking code for a task, on `_workers` and within the limit in `_slots`, and
`_loop_calls` runs async code for a thread. `_loops` alone speaks to asyncio and trio directly, and
`_permits` is a semaphore that threads and loops can share.
"""

from msgflux.bridge._slots import set_thread_limit
from msgflux.bridge._thread_calls import cancelled

__all__ = ["cancelled", "set_thread_limit"]
