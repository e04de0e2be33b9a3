"""Functions through which no gradient flows: tests, rounding, positions and descriptions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._families import Constant
from msgflux.autodiff._ops._elementwise import ANY, PAIRS, as_element
from msgflux.autodiff._ops._reductions import axes_of, count_of, reduced_shape
from msgflux.autodiff._tensor import Tensor, Value, as_tensor, check_real, unshared, wrap
from msgflux.autodiff._types import Array, Axes, DType, Rule, Shape

_SPECIAL: tuple[Sample, ...] = (lambda f, x: f(x(4) + np.array([0, np.nan, np.inf, -np.inf])),)
_MASKS: tuple[Sample, ...] = (lambda f, x: f(x(2, 3) > 0, x(3) > 0),)
_INTEGERS: tuple[Sample, ...] = (lambda f, x: f(x(4, low=0, high=9).astype(int), 2),)


def _constant(samples: tuple[Sample, ...], *functions: Rule) -> None:
    for function in functions:
        implements(function, *samples)(Constant(function.__name__, function))


_constant(PAIRS, np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_constant(PAIRS, np.floor_divide)
_constant(ANY, np.sign, np.signbit, np.floor, np.ceil, np.trunc, np.rint, np.spacing)
_constant(_SPECIAL, np.isfinite, np.isinf, np.isnan)
_constant(_MASKS + PAIRS, np.logical_and, np.logical_or, np.logical_xor)
_constant(_MASKS + _INTEGERS, np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_constant(_INTEGERS, np.left_shift, np.right_shift, np.gcd, np.lcm)
_constant((lambda f, x: f(x(4) > 0),), np.logical_not, np.invert)

_round = Constant("round", np.round)
_isclose = Constant("isclose", np.isclose)


@implements(np.around, *ANY, lambda f, x: f(x(3), 1))
@implements(np.round, *ANY, lambda f, x: f(x(3), 1))
def round_(a: Tensor, decimals: int = 0) -> Tensor:
    return _round(a, decimals=int(decimals))


@implements(np.isposinf, *_SPECIAL)
def isposinf(x: Tensor) -> Any:
    return x == np.inf


@implements(np.isneginf, *_SPECIAL)
def isneginf(x: Tensor) -> Any:
    return x == -np.inf


@implements(np.isclose, *PAIRS, lambda f, x: f(x(5), x(5), atol=1.0))
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Any:
    return _isclose(a, b, rtol, atol, equal_nan=bool(equal_nan))


@implements(np.allclose, *PAIRS, lambda f, x: f(x(5), x(5), atol=5))
def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Any:
    return isclose(a, b, rtol, atol, equal_nan).all()


@implements(np.array_equal, *PAIRS, lambda f, x: f(x(2) * 0, [0, 0]))
def array_equal(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    a1, a2 = as_tensor(a1), as_tensor(a2)
    return (a1 == a2).all() if a1.shape == a2.shape else Tensor(False)


def _counting(function: Rule) -> None:
    def forward(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
        return np.asarray(function(x, axis=axis, keepdims=keepdims))

    operation = Constant(function.__name__, forward, reduced_shape(forward))

    @implements(
        function,
        lambda f, x: f(x(2, 3) > 0),
        lambda f, x: f(x(2, 3) * [1, 0, 1], axis=0),
        lambda f, x: f(x(2, 3, 2) > 0, axis=(0, -1), keepdims=True),
    )
    def count(a: Tensor, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
        return operation(a, axis=axes_of(a, axis), keepdims=bool(keepdims))


for _reducer in (np.any, np.all, np.count_nonzero):
    _counting(_reducer)


def _position(function: Rule) -> None:
    def forward(x: Array, axis: tuple[int], keepdims: bool) -> Any:
        return function(x, axis=axis[0], keepdims=keepdims)

    operation = Constant(function.__name__, forward, reduced_shape(forward))

    @implements(
        function,
        lambda f, x: f(x(2, 3)),
        lambda f, x: f(x(2, 3), keepdims=True),
        lambda f, x: f(x(2, 3), -1),
        lambda f, x: f(x(2, 3), axis=0, keepdims=True),
    )
    def position(a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        if axis is None or not axes_of(a, axis):
            flat = operation(a.ravel(), axis=(0,), keepdims=False)
            return flat.reshape((1,) * a.ndim) if keepdims else flat
        return operation(a, axis=(normalize_axis_index(axis, a.ndim),), keepdims=bool(keepdims))


_position(np.argmax)
_position(np.argmin)

_searchsorted = Constant("searchsorted", np.searchsorted, lambda a, v, side: (v.shape, np.intp))


@implements(
    np.searchsorted,
    lambda f, x: f(np.sort(x(5)), x(2, 2)),
    lambda f, x: f([-1, 0, 1], x(3), side="right"),
)
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left") -> Tensor:
    return _searchsorted(as_tensor(a), as_tensor(v), side=side)


# The shapes of these three depend on the data, so they need its values at once.
@implements(np.nonzero, lambda f, x: f(x(2, 3) > 0))
def nonzero(a: Tensor) -> tuple[Tensor, ...]:
    return tuple(wrap(indices, None) for indices in np.nonzero(a.value()))


@implements(np.flatnonzero, lambda f, x: f(x(2, 3) > 0))
def flatnonzero(a: Tensor) -> Tensor:
    return nonzero(a.ravel())[0]


@implements(np.argwhere, lambda f, x: f(x(2, 3) > 0))
def argwhere(a: Tensor) -> Tensor:
    return wrap(np.argwhere(a.value()), None)


@implements(np.full_like, lambda f, x: f(x(2, 3), x(3)), lambda f, x: f(x(2), 2.5, int, shape=3))
def full_like(
    a: Tensor,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    shape: int | Sequence[int] | None = None,
) -> Value:
    fill = as_tensor(as_element(fill_value, a.dtype if dtype is None else dtype))
    return unshared(as_tensor(np.broadcast_to(fill, a.shape if shape is None else shape)))


def _filled(function: Rule, make: Rule) -> None:
    @implements(function, lambda f, x: f(x(2, 3)), lambda f, x: f(x(2), int, shape=(3, 1)))
    def filled(
        a: Tensor, dtype: DTypeLike | None = None, *, shape: int | Sequence[int] | None = None
    ) -> Tensor:
        array = make(a.shape if shape is None else shape, a.dtype if dtype is None else dtype)
        return wrap(check_real(array), None)


_filled(np.zeros_like, np.zeros)
_filled(np.ones_like, np.ones)


@implements(np.imag, *ANY)
def imag(val: Tensor) -> Value:
    return np.zeros_like(val)


@implements(np.shape, *ANY)
def shape_(a: Tensor) -> Shape:
    return a.shape


@implements(np.ndim, *ANY)
def ndim(a: Tensor) -> int:
    return a.ndim


@implements(np.size, *ANY, lambda f, x: f(a=x(2, 3), axis=-1))
def size(a: Tensor, axis: Axes | None = None) -> int:
    return count_of(a, axis)


@implements(np.result_type, lambda f, x: f(x(2), 1.0), lambda f, x: f(np.int32, x()))
def result_type(*arrays_and_dtypes: Any) -> DType:
    return np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in arrays_and_dtypes))


@implements(np.iscomplexobj, *ANY)
def iscomplexobj(x: Tensor) -> bool:
    return False


@implements(np.isrealobj, *ANY)
def isrealobj(x: Tensor) -> bool:
    return True
