"""NumPy's functions for tensors, one family to a file. Importing a file registers them."""

from msgflux.autodiff._ops import (
    _constants,
    _elementwise,
    _indexing,
    _joining,
    _piecewise,
    _products,
    _rearranging,
    _reductions,
    _scans,
    _shapes,
    _sorting,
)

__all__ = [
    "_constants",
    "_elementwise",
    "_indexing",
    "_joining",
    "_piecewise",
    "_products",
    "_rearranging",
    "_reductions",
    "_scans",
    "_shapes",
    "_sorting",
]
