"""What other packages use of `autodiff`, and users do not."""

from msgflux.autodiff._apply import NO_PARAMS, apply, place
from msgflux.autodiff._backward import backward, gradient
from msgflux.autodiff._derivative import any_tensor, identity
from msgflux.autodiff._families import Constant, Elementwise, Fused, Linear, dtype_of, total
from msgflux.autodiff._nests import leaves_of, map_leaves
from msgflux.autodiff._node import UNTRACKED, Leaf, next_key
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._ops._indexing import ARRAY, scatter_add, sum_rows
from msgflux.autodiff._pending import Pending, Queue, is_placeholder, resolve
from msgflux.autodiff._random import Branch, Seed, generator, own_stream
from msgflux.autodiff._recorder import GraphOperator
from msgflux.autodiff._scope import Block, GradScope, grad_scope
from msgflux.autodiff._sweep import Later, Path, fit_to, pull_back
from msgflux.autodiff._tensor import as_tensor, new_leaf, own_array, wrap
from msgflux.autodiff._trace import Trace, needed_for
from msgflux.autodiff._ufuncs import Unary

__all__ = [
    "ARRAY",
    "NO_PARAMS",
    "UNTRACKED",
    "Block",
    "Branch",
    "Constant",
    "Elementwise",
    "Fused",
    "GradScope",
    "GraphOperator",
    "Later",
    "Leaf",
    "Linear",
    "Operator",
    "Path",
    "Pending",
    "Queue",
    "Seed",
    "Trace",
    "Unary",
    "any_tensor",
    "apply",
    "as_tensor",
    "backward",
    "dtype_of",
    "fit_to",
    "generator",
    "grad_scope",
    "gradient",
    "identity",
    "is_placeholder",
    "leaves_of",
    "map_leaves",
    "needed_for",
    "new_leaf",
    "next_key",
    "own_array",
    "own_stream",
    "place",
    "pull_back",
    "resolve",
    "scatter_add",
    "sum_rows",
    "total",
    "wrap",
]
