"""What other packages use of `bridge`, and users do not."""

from msgflux.bridge._fork import ForkSafeLock, reset_after_fork
from msgflux.bridge._loop_calls import run_despite_cancellation, run_on_loop
from msgflux.bridge._loops import (
    Loop,
    Signal,
    cancellation,
    is_cancellation,
    refuse_to_stall,
    running_loop,
    this_loop,
)
from msgflux.bridge._modes import ASYNC, SYNC, AlsoAsync, Mode, discard, drive, unwrapped
from msgflux.bridge._outcome import Outcome
from msgflux.bridge._permits import Permits, Ticket, guard
from msgflux.bridge._queueing import Queueing
from msgflux.bridge._slots import Hold
from msgflux.bridge._thread_calls import current_thread_call, run_in_thread
from msgflux.bridge._variables import restore, setting

__all__ = [
    "ASYNC",
    "SYNC",
    "AlsoAsync",
    "ForkSafeLock",
    "Hold",
    "Loop",
    "Mode",
    "Outcome",
    "Permits",
    "Queueing",
    "Signal",
    "Ticket",
    "cancellation",
    "current_thread_call",
    "discard",
    "drive",
    "guard",
    "is_cancellation",
    "refuse_to_stall",
    "reset_after_fork",
    "restore",
    "run_despite_cancellation",
    "run_in_thread",
    "run_on_loop",
    "running_loop",
    "setting",
    "this_loop",
    "unwrapped",
]
