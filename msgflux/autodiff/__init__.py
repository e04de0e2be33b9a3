"""Tensors and their derivatives. The names here are for people who extend the engine.

NumPy hands a call on a tensor to `_dispatch`, which finds its version in `_ops`. That ends in
`_apply`, which runs an operation or defers it, and records a node. `_sweep` walks the nodes.

The files in layers, from the bottom. Only `Tensor.backward` and `GradNode.graph` import upwards.

- What a value is: `_operator`, `_pending`, `_node`, `_memory`, `_tensor_base`.
- How operations are treated in a block: `_scope`.
- Computing: `_dispatch`, `_in_place`, `_tensor`, `_apply`, `_families`, `_random`, `_sums`.
- Differentiating: `_sweep`, `_backward`, `_derivative`, `_transforms`, `_transfer`.
- Graphs as data: `_trace`, `_graph`, `_graph_operator`, `_recorder`.
- Operations: `_primitive` for users' own, and `_ops` for NumPy's.
"""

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
