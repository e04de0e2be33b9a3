"""Tensors and their derivatives. The names here are for people who extend the engine."""

from msgflux.autodiff import _ops  # noqa: F401 - fills the table of NumPy functions
from msgflux.autodiff._node import GradNode

__all__ = ["GradNode"]
