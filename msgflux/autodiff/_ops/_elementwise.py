"""Functions that work element by element."""

from typing import Any

import numpy as np

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._families import Constant, Elementwise
from msgflux.autodiff._operator import Rule
from msgflux.autodiff._tensor import check_real

_ANY: tuple[Sample, ...] = (lambda f, x: f(x(2, 3)), lambda f, x: f(x()))
_POSITIVE: tuple[Sample, ...] = (lambda f, x: f(x(2, 3, low=0.5, high=2)),)
_PAIRS: tuple[Sample, ...] = (
    lambda f, x: f(x(2, 1), x(3, low=0.5, high=2)),
    lambda f, x: f(x(3), 1.5),
    lambda f, x: f(2, x(3, low=0.5, high=2)),
)


def _ufunc(ufunc: Any, samples: tuple[Sample, ...], *partials: Rule, linear: Any = None) -> None:
    implements(ufunc, *samples)(Elementwise(ufunc.__name__, ufunc, *partials, linear=linear))


def _same(g: Any, *_: Any, **__: Any) -> Any:
    return g


def _negated(g: Any, *_: Any) -> Any:
    return -g


_ufunc(np.add, _PAIRS, _same, _same, linear="jointly")
_ufunc(np.subtract, _PAIRS, _same, _negated, linear="jointly")
_ufunc(np.negative, _ANY, _negated, linear="jointly")
_ufunc(np.multiply, _PAIRS, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x, linear="each")
_ufunc(
    np.divide, _PAIRS, lambda g, out, x, y: g / y, lambda g, out, x, y: -g * out / y, linear="first"
)
_ufunc(np.exp, _ANY, lambda g, out, x: g * out)
_ufunc(np.log, _POSITIVE, lambda g, out, x: g / x)
_ufunc(np.tanh, _ANY, lambda g, out, x: g * (1 - out * out))

for _comparison in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal):
    implements(_comparison, *_PAIRS)(Constant(_comparison.__name__, _comparison))

_where = Elementwise(
    "where",
    np.where,
    None,
    lambda g, out, mask, x, y: np.where(mask, g, 0),
    lambda g, out, mask, x, y: np.where(mask, 0, g),
    linear="jointly",
)


@implements(
    np.where, lambda f, x: f(x(2, 3) > 0, x(3), 0.5), lambda f, x: f([True, False], x(1), x(2))
)
def where(condition: Any, x: Any, y: Any, /) -> Any:
    return _where(condition, x, y)


_astype = Elementwise("astype", lambda x, dtype: x.astype(dtype), _same, linear="jointly")


@implements(np.astype, lambda f, x: f(x(3), np.float64), lambda f, x: f(x(3), np.int32))
def astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return _astype(x, dtype=check_real(np.empty(0, dtype)).dtype)
