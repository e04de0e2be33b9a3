"""Async pipelines as modules, with one tape for logs, traces, replay and gradients."""

from typing import TYPE_CHECKING

from msgflux import autodiff, errors, nn
from msgflux.autodiff._random import manual_seed
from msgflux.autodiff._recorder import checkpoint
from msgflux.autodiff._scope import no_grad
from msgflux.autodiff._tensor import Tensor, tensor
from msgflux.autodiff._transforms import grad, jacobian, jvp, value_and_grad, vjp
from msgflux.errors import MsgfluxError, ReplayMismatch
from msgflux.nn.flow._compiled import compile
from msgflux.runtime._call import Call, annotate, traced
from msgflux.runtime._context import ExecutionContext, ForwardHooks, register_global_hooks
from msgflux.runtime._events import Event, aemit, emit
from msgflux.runtime._handle import RemovableHandle
from msgflux.runtime._jobs import cancelled
from msgflux.runtime._slots import set_thread_limit
from msgflux.runtime._stream import Stream, astream
from msgflux.tape import Entry, Redactor, Spec, Tape

if TYPE_CHECKING:
    from msgflux import optim
else:

    def __getattr__(name):
        if name != "optim":
            raise AttributeError(f"module 'msgflux' has no attribute {name!r}")
        import msgflux.optim  # only now, since a service that never trains has no use for it

        return msgflux.optim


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
    "emit",
    "errors",
    "grad",
    "jacobian",
    "jvp",
    "manual_seed",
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
