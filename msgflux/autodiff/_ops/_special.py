"""The ufuncs of `scipy.special`. SciPy computes the values, and only its users reach this code."""

import math
from typing import Any

import numpy as np

from msgflux.autodiff._dispatch import Sample, scipy_function
from msgflux.autodiff._families import Elementwise
from msgflux.autodiff._ops._elementwise import ANY, PAIRS, promoted, ufunc
from msgflux.autodiff._tensor import Value
from msgflux.autodiff._types import Array, Rule

_BETWEEN_POLES: tuple[Sample, ...] = (
    lambda f, x: f(x(2, 3, low=0.5, high=5)),
    lambda f, x: f(x(3, low=-2.7, high=-2.3)),
)
_SHARES: tuple[Sample, ...] = (lambda f, x: f(x(2, 3, low=0.1, high=0.9)),)
_ERF_PEAK, _NORMAL_PEAK = 2 / math.sqrt(math.pi), 1 / math.sqrt(2 * math.pi)
_expit, _psi, _zeta = map(scipy_function, ("expit", "psi", "zeta"))


def _special(name: str, samples: tuple[Sample, ...], *partials: Rule) -> None:
    ufunc(scipy_function(name), samples, *map(promoted, partials))


def _bell(x: Value, rate: float) -> Any:
    x = np.clip(x, -40, 40)  # it is 0 beyond, and the square might overflow
    return np.exp(-rate * x * x)


def _psi_derivative(x: Array, order: int) -> Any:
    power, wide = order + 1, x.astype(np.float64)
    # Left of zero, SciPy takes a step for each whole number, so reflect about the nearest pole.
    left = np.where(np.isfinite(wide) & (wide < 0), wide, 0)
    near = np.where(left < 0, left - np.rint(left), np.maximum(wide, 0))
    between = _zeta(power, 1 - (left - np.rint(left))) - _zeta(power, 1 - left)
    sign = (-1) ** power
    return (math.factorial(order) * (sign * _zeta(power, near) + between)).astype(x.dtype)


_polygamma: Elementwise = Elementwise(
    "polygamma", _psi_derivative, lambda g, out, x, order: g * _polygamma(x, order=order + 1)
)


def _log_argument(x: Value, y: Value) -> Any:
    """`y`, or 1 where `xlogy` is 0 only by definition, so that both slopes are 0 there."""
    return np.where((x == 0) & (y <= 0), 1, y)


_special("erf", ANY, lambda g, out, x: g * (_bell(x, 1) * _ERF_PEAK))
_special("erfc", ANY, lambda g, out, x: g * (_bell(x, 1) * -_ERF_PEAK))
_special("ndtr", ANY, lambda g, out, x: g * (_bell(x, 0.5) * _NORMAL_PEAK))
_special("expit", ANY, lambda g, out, x: g * (out * _expit(-x)))
_special("logit", _SHARES, lambda g, out, x: g / (x * (1 - x)))
_special("gammaln", _BETWEEN_POLES, lambda g, out, x: g * _psi(x))
_special("psi", _BETWEEN_POLES, lambda g, out, x: g * _polygamma(x, order=1))
_special(
    "xlogy",
    PAIRS,
    lambda g, out, x, y: g * np.log(_log_argument(x, y)),
    lambda g, out, x, y: g * (x / _log_argument(x, y)),
)
