"""Async pipelines as modules, with one tape for logs, traces, replay and gradients."""

from msgflux import errors, nn, optim
from msgflux.autodiff._random import manual_seed
from msgflux.autodiff._scope import no_grad
from msgflux.autodiff._tensor import Tensor, tensor
from msgflux.errors import MsgfluxError
from msgflux.runtime._bridge import cancelled, set_thread_limit
from msgflux.runtime._call import Call, annotate, traced
from msgflux.runtime._context import ExecutionContext, ForwardHooks, register_global_hooks
from msgflux.runtime._handle import RemovableHandle
from msgflux.tape import Entry, Redactor, Spec, Tape

__all__ = [
    "Call",
    "Entry",
    "ExecutionContext",
    "ForwardHooks",
    "MsgfluxError",
    "Redactor",
    "RemovableHandle",
    "Spec",
    "Tape",
    "Tensor",
    "annotate",
    "cancelled",
    "errors",
    "manual_seed",
    "nn",
    "no_grad",
    "optim",
    "register_global_hooks",
    "set_thread_limit",
    "tensor",
    "traced",
]
