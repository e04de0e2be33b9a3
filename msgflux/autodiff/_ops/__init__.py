"""NumPy's functions for tensors, one family to a file. Importing a file registers them."""

from msgflux.autodiff._ops import (  # noqa: F401
    _constants,
    _einsum,
    _elementwise,
    _indexing,
    _joining,
    _linalg,
    _linalg_norms,
    _linalg_spectra,
    _piecewise,
    _products,
    _rearranging,
    _reductions,
    _scans,
    _shapes,
    _sorting,
)

__all__: list[str] = []
