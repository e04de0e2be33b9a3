"""NumPy's functions for tensors, one family to a file. Importing a file registers them."""

from msgflux.autodiff._ops import _elementwise, _indexing, _products, _reductions, _shapes

__all__ = ["_elementwise", "_indexing", "_products", "_reductions", "_shapes"]
