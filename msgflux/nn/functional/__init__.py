"""Activations and losses as plain functions. They take arrays or tensors, and return tensors.

Each file holds one family, with its derivative rules. `_operands` converts and checks what users
pass, `_cross_entropy` is the usual case of that loss as one operation, and `_normal` serves GELU.
"""

from msgflux.nn.functional._activations import relu, sigmoid, silu, tanh
from msgflux.nn.functional._attention import scaled_dot_product_attention
from msgflux.nn.functional._convolution import conv1d
from msgflux.nn.functional._dropout import dropout
from msgflux.nn.functional._gelu import gelu
from msgflux.nn.functional._losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss
from msgflux.nn.functional._softmax import log_softmax, softmax

__all__ = [
    "binary_cross_entropy_with_logits",
    "conv1d",
    "cross_entropy",
    "dropout",
    "gelu",
    "log_softmax",
    "mse_loss",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
]
