"""Whether a task or a thread of a recorded call may have made calls that the tape lacks."""

from msgflux.nn.internal import is_async_step, runs_in_thread
from msgflux.records import Entry
from msgflux.records.internal import is_open
from msgflux.replay._history import History, Today, end_of


def was_outlived(entry: Entry, history: History, today: Today) -> bool:
    if entry._fate is not None or is_open(entry):
        return entry._outlived
    if entry._after_failure is None:  # version 1 shows only which calls ended after their callers
        return any(end_of(one) > end_of(entry) for one in _cancelled_in(entry, history))
    return entry._outlived and not (
        _had_thread_cancelled(entry, history, today) and _was_waiting(entry, history, today)
    )


def _had_thread_cancelled(entry: Entry, history: History, today: Today) -> bool:
    """A call that was still running when the tape ended shows as cancelled too, but later."""
    *_, outermost = around = list(history.around(entry))
    in_time = (o for o in around if o.status == "cancelled" and end_of(o) <= end_of(outermost))
    threads = (runs_in_thread(today.module_of(one)) for one in in_time)
    return outermost.status in ("ok", "error") and any(threads)


def _was_waiting(entry: Entry, history: History, today: Today) -> bool:
    """A cancellation does stop a thread that is waiting for an async module."""
    match _cancelled_in(entry, history):
        case [child] if entry.status == "cancelled":
            return is_async_step(today.module_of(child)) or _was_waiting(child, history, today)
    return False


def _cancelled_in(entry: Entry, history: History) -> list[Entry]:
    return [one for one in history.children.get(entry.id, ()) if one.status == "cancelled"]
