"""What other packages use of `bridge`, and users do not."""

from msgflux.bridge._fork import ForkSafeLock, reset_after_fork
from msgflux.bridge._loop_calls import (
    LoopCall,
    run_despite_cancellation,
    run_in_background,
    run_on_loop,
)
from msgflux.bridge._loops import (
    Loop,
    Signal,
    background_loop,
    cancellation,
    is_cancellation,
    refuse_to_stall,
    running_loop,
    this_loop,
)
from msgflux.bridge._modes import ASYNC, SYNC, AlsoAsync, Mode, discard, drive
from msgflux.bridge._outcome import Outcome, unwrapped
from msgflux.bridge._permits import Permits, Ticket, guard
from msgflux.bridge._queueing import Queueing
from msgflux.bridge._slots import Hold
from msgflux.bridge._thread_calls import cancelled_only_if, run_in_thread
from msgflux.bridge._variables import restore, setting, start_thread
