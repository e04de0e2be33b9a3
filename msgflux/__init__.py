"""Async pipelines as modules, with one tape for logs, traces, replay and gradients.

Start with `nn`, which has `Module`, and `runtime`, which has what watches its calls. Each package
imports only from those below it in docs/explanation/architecture.md: users' names through its
`__init__`, and the rest through its `internal.py`.
"""

from msgflux import autodiff, errors, nn, optim
from msgflux.autodiff import (
    Tensor,
    checkpoint,
    grad,
    jacobian,
    jvp,
    manual_seed,
    no_grad,
    tensor,
    value_and_grad,
    vjp,
)
from msgflux.bridge import cancelled, set_thread_limit
from msgflux.compiler import compile
from msgflux.effects import idempotency_key
from msgflux.errors import MsgfluxError, ReplayMismatch
from msgflux.records import Entry
from msgflux.runtime import (
    Call,
    Event,
    ExecutionContext,
    ForwardHooks,
    RemovableHandle,
    Stream,
    aemit,
    annotate,
    astream,
    dependency,
    emit,
    metadata,
    register_global_hooks,
    traced,
)
from msgflux.tape import Tape
from msgflux.values import Redactor, Spec

__all__ = [
    "Call",
    "Entry",
    "Event",
    "ExecutionContext",
    "ForwardHooks",
    "MsgfluxError",
    "Redactor",
    "RemovableHandle",
    "ReplayMismatch",
    "Spec",
    "Stream",
    "Tape",
    "Tensor",
    "aemit",
    "annotate",
    "astream",
    "autodiff",
    "cancelled",
    "checkpoint",
    "compile",
    "dependency",
    "emit",
    "errors",
    "grad",
    "idempotency_key",
    "jacobian",
    "jvp",
    "manual_seed",
    "metadata",
    "nn",
    "no_grad",
    "optim",
    "register_global_hooks",
    "set_thread_limit",
    "tensor",
    "traced",
    "value_and_grad",
    "vjp",
]
