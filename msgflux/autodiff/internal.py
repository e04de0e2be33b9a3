"""What other packages use of `autodiff`, and users do not."""

from msgflux.autodiff._apply import apply
from msgflux.autodiff._backward import backward, gradient
from msgflux.autodiff._derivative import Derivative, any_tensor, identity
from msgflux.autodiff._dispatch import FUNCTIONS, ufunc_version
from msgflux.autodiff._families import (
    Builtin,
    Constant,
    Elementwise,
    Fused,
    Multilinear,
    sum_present,
)
from msgflux.autodiff._graph_operator import GraphOperator
from msgflux.autodiff._in_place import parameter_in_place
from msgflux.autodiff._messages import call_location
from msgflux.autodiff._nests import leaves_of, map_leaves
from msgflux.autodiff._node import UNTRACKED, Source, next_key
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._ops._indexing import ARRAY, scatter_add, sum_rows
from msgflux.autodiff._pending import Data, Pending, resolve
from msgflux.autodiff._random import RandomStream, Seed, generator, own_stream
from msgflux.autodiff._scope import GradBlock, GradScope, LazyQueue, grad_scope, is_recording
from msgflux.autodiff._sums import long_sum
from msgflux.autodiff._sweep import AwaitedCotangents, fit_to
from msgflux.autodiff._tensor import Value, as_tensor, new_leaf, own_array, wrap
from msgflux.autodiff._tensor_base import (
    check_unspent,
    computed_data,
    data_of,
    is_changed,
    source_of,
)
from msgflux.autodiff._trace import Trace, needed_for
from msgflux.autodiff._transfer import (
    is_untracked,
    leaf_keys,
    mark_unrecorded,
    received,
    record_outputs,
)
from msgflux.autodiff._types import Array, DType, Params, Rule, Shape, ShapeAndDType, Shaped, Wanted
