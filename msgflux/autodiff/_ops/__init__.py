"""NumPy's functions for tensors, one family to a file. Importing a file registers them."""

from importlib import import_module

from msgflux.autodiff._ops import (
    _constants,
    _elementwise,
    _indexing,
    _piecewise,
    _products,
    _reductions,
    _shapes,
)

__all__ = [
    "_constants",
    "_elementwise",
    "_indexing",
    "_piecewise",
    "_products",
    "_reductions",
    "_shapes",
]

# No ufunc and no operator is among these, so they can wait until a function is not found.
_LATER = (
    *("_einsum", "_joining", "_linalg", "_linalg_norms", "_linalg_spectra"),
    *("_rearranging", "_scans", "_sorting"),
)


def register_the_rest() -> None:
    for name in _LATER:
        import_module(f"{__name__}.{name}")
