"""NumPy's functions for tensors, one family to a file. Importing a file registers them."""

from msgflux.autodiff._ops import (  # noqa: F401
    _constants,
    _covariance,
    _einsum,
    _elementwise,
    _indexing,
    _interpolation,
    _joining,
    _linalg,
    _linalg_least_squares,
    _linalg_norms,
    _linalg_qr,
    _linalg_spectra,
    _piecewise,
    _products,
    _rearranging,
    _reductions,
    _scans,
    _shapes,
    _sorting,
    _special,
    _windows,
)

__all__: list[str] = []
