"""Optimizers, with PyTorch's arguments and arithmetic."""

from msgflux.optim._adam import Adam, AdamW
from msgflux.optim._clip import clip_grad_norm_
from msgflux.optim._sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "clip_grad_norm_"]
