"""What other packages use of `nn`, and users do not."""

from msgflux.nn._argument_names import argument_names
from msgflux.nn._base import has_hooks, innermost, is_traceable, is_wrapper, runs_aforward, step_of
from msgflux.nn._external import (
    hands_over,
    held_safety,
    hook_names,
    is_batch,
    keeps_arguments,
    note_success,
    runs_in_thread,
    safety_of,
    settings_of,
)
from msgflux.nn._hooks import Hook, HookSet
from msgflux.nn._invoke import Args, Kwargs
from msgflux.nn._members import members_of
from msgflux.nn._module import is_async_only, overrides_its_call
from msgflux.nn._parameter import adopt
from msgflux.nn._paths import path_of
from msgflux.nn.flow._base import Flow, Shared, Wrapper, call_of, call_step
from msgflux.nn.flow._fan_out import fan_out
from msgflux.nn.flow._lambda import as_module, as_step, is_async_step
from msgflux.nn.flow._retry_loop import Backoff, retry
from msgflux.nn.flow._tasks import Tasks
