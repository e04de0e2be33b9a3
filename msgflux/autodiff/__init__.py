"""The differentiation engine. The names here are for people who extend it."""

from msgflux.autodiff import _ops  # noqa: F401 - fills the table of NumPy functions
from msgflux.autodiff._graph import RecordedGraph
from msgflux.autodiff._node import GradEdge, GradNode
from msgflux.autodiff._primitive import Primitive, custom_vjp
from msgflux.autodiff._recorder import GraphRecorder
from msgflux.autodiff._trace import Operation

__all__ = [
    "GradEdge",
    "GradNode",
    "GraphRecorder",
    "Operation",
    "Primitive",
    "RecordedGraph",
    "custom_vjp",
]
