"""Modules: the base class, containers, flow and numeric layers.

`_module` has `Module`, whose methods lead to the rest: `_invoke` is the path of a call, with
`_hooks`; `_members`, `_tree` and `_paths` find what a module holds and name it; `_state` and
`_checkpoint` save it. Those files know a module only as the `ModuleBase` of `_base`. On `Module`
are built `flow`, which decides when other modules run, and `layers`, which applies `functional`.
"""

from msgflux.nn import functional
from msgflux.nn._containers import ModuleDict, ModuleList
from msgflux.nn._module import Module
from msgflux.nn._parameter import Parameter
from msgflux.nn.flow._attempts import Fallback, Retry
from msgflux.nn.flow._batch import Batch
from msgflux.nn.flow._lambda import Lambda
from msgflux.nn.flow._limit import Limit
from msgflux.nn.flow._parallel import Map, Parallel
from msgflux.nn.flow._race import Race
from msgflux.nn.flow._sequential import Sequential
from msgflux.nn.flow._timeout import Timeout
from msgflux.nn.layers._activations import GELU, ReLU, Sigmoid, SiLU, Tanh
from msgflux.nn.layers._convolution import Conv1d
from msgflux.nn.layers._dropout import Dropout
from msgflux.nn.layers._embedding import Embedding, EmbeddingBag
from msgflux.nn.layers._linear import Linear
from msgflux.nn.layers._ngrams import HashedNGrams
from msgflux.nn.layers._normalization import LayerNorm

__all__ = [
    "GELU",
    "Batch",
    "Conv1d",
    "Dropout",
    "Embedding",
    "EmbeddingBag",
    "Fallback",
    "HashedNGrams",
    "Lambda",
    "LayerNorm",
    "Limit",
    "Linear",
    "Map",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parallel",
    "Parameter",
    "Race",
    "ReLU",
    "Retry",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "Timeout",
    "functional",
]
