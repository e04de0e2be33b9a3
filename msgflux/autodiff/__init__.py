"""The differentiation engine. The names here are for people who extend it."""

from msgflux.autodiff import _ops  # noqa: F401 - fills the table of NumPy functions
from msgflux.autodiff._graph import RecordedGraph
from msgflux.autodiff._node import GradEdge, GradNode
from msgflux.autodiff._primitive import Primitive, custom_vjp
from msgflux.autodiff._random import manual_seed
from msgflux.autodiff._recorder import GraphRecorder, checkpoint
from msgflux.autodiff._scope import no_grad
from msgflux.autodiff._tensor import Tensor, tensor
from msgflux.autodiff._trace import Operation
from msgflux.autodiff._transforms import grad, jacobian, jvp, value_and_grad, vjp

__all__ = [
    "GradEdge",
    "GradNode",
    "GraphRecorder",
    "Operation",
    "Primitive",
    "RecordedGraph",
    "Tensor",
    "checkpoint",
    "custom_vjp",
    "grad",
    "jacobian",
    "jvp",
    "manual_seed",
    "no_grad",
    "tensor",
    "value_and_grad",
    "vjp",
]
