"""Modules: the base class, containers, flow and numeric layers."""

from msgflux.nn import functional
from msgflux.nn._containers import ModuleDict, ModuleList
from msgflux.nn._module import Module
from msgflux.nn._parameter import Parameter
from msgflux.nn.flow._attempts import Fallback, Retry
from msgflux.nn.flow._batch import Batch
from msgflux.nn.flow._fan_out import Map, Parallel
from msgflux.nn.flow._lambda import Lambda
from msgflux.nn.flow._limit import Limit
from msgflux.nn.flow._race import Race
from msgflux.nn.flow._sequential import Sequential
from msgflux.nn.flow._timeout import Timeout
from msgflux.nn.layers._activations import ReLU, Sigmoid, SiLU, Tanh
from msgflux.nn.layers._dropout import Dropout
from msgflux.nn.layers._embedding import Embedding, EmbeddingBag
from msgflux.nn.layers._linear import Linear
from msgflux.nn.layers._ngrams import HashedNGrams
from msgflux.nn.layers._normalization import LayerNorm

__all__ = [
    "Batch",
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
