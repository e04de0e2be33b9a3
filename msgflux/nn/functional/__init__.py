"""Activations and losses as plain functions. They take arrays or tensors, and return tensors."""

from msgflux.nn.functional._losses import cross_entropy
from msgflux.nn.functional._softmax import log_softmax

__all__ = ["cross_entropy", "log_softmax"]
