"""Optimizers, with PyTorch's arguments and arithmetic."""

from msgflux.optim._adam import Adam

__all__ = ["Adam"]
