"""Smooth functions that work element by element."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff._dispatch import Sample, implements
from msgflux.autodiff._families import Elementwise
from msgflux.autodiff._tensor import Tensor, Value, as_tensor, check_real, own_array
from msgflux.autodiff._types import DType, Rule
from msgflux.errors import GradientError

ANY: tuple[Sample, ...] = (lambda f, x: f(x(2, 3)), lambda f, x: f(x()))
PAIRS: tuple[Sample, ...] = (
    lambda f, x: f(x(2, 1), x(3, low=0.5, high=2)),
    lambda f, x: f(x(3), 1.5),
    lambda f, x: f(2, x(3, low=0.5, high=2)),
    lambda f, x: f([1, 2, 3], x(low=0.5, high=2)),
)
_POSITIVE: tuple[Sample, ...] = (lambda f, x: f(x(2, 3, low=0.5, high=2)),)
_SMALL: tuple[Sample, ...] = (lambda f, x: f(x(2, 3, low=-0.9, high=0.9)),)
_POWERS: tuple[Sample, ...] = (
    lambda f, x: f(x(2, 1, low=0.5, high=2), x(3)),
    lambda f, x: f(x(3), 2),
    lambda f, x: f(x(3), 3),
    lambda f, x: f(x(3, low=0.5, high=2), -1.5),
    lambda f, x: f(x(3), np.arange(3, dtype=np.uint8)),
    lambda f, x: f(2, x(3)),
)
_LN2, _LN10 = math.log(2), math.log(10)


def ufunc(
    function: Rule, samples: tuple[Sample, ...], *partials: Rule | None, linear: Any = None
) -> None:
    operation = Elementwise(function.__name__, function, *partials, linear=linear)
    implements(function, *samples)(operation)


def same(g: Value, *_: object, **__: object) -> Value:
    return g


def _negated(g: Value, *_: object) -> Value:
    return -g


def _as_dtype(value: Any, dtype: DType) -> Any:
    if not hasattr(value, "dtype"):
        return dtype.type(value)
    return value if value.dtype == dtype else value.astype(dtype)


def promoted(partial: Rule) -> Rule:
    """A rule whose operands, be they numbers or integers, arrive in the result's dtype."""
    return lambda g, out, *operands: partial(g, out, *(_as_dtype(x, out.dtype) for x in operands))


def swapped(partial: Rule) -> Rule:
    """The rule for the second operand of a symmetric function."""
    return lambda g, out, x, y: partial(g, out, y, x)


def quotient_or_zero(top: Value | float, bottom: Value) -> Value:
    zero = bottom == 0
    return np.where(zero, 0, top / np.where(zero, 1, bottom))


ufunc(np.add, PAIRS, same, same, linear="jointly")
ufunc(np.subtract, PAIRS, same, _negated, linear="jointly")
ufunc(np.negative, ANY, _negated, linear="jointly")
ufunc(np.positive, ANY, same, linear="jointly")
ufunc(np.conjugate, ANY, same, linear="jointly")
ufunc(np.multiply, PAIRS, lambda g, out, x, y: g * y, lambda g, out, x, y: g * x, linear="each")
ufunc(
    np.divide, PAIRS, lambda g, out, x, y: g / y, lambda g, out, x, y: -g * out / y, linear="first"
)
ufunc(np.reciprocal, _POSITIVE, lambda g, out, x: -g * out * out)
ufunc(np.square, ANY, lambda g, out, x: g * (2 * x))
ufunc(np.sqrt, _POSITIVE, lambda g, out, x: g / (2 * out))
ufunc(np.cbrt, _POSITIVE, lambda g, out, x: g / (3 * out * out))

ufunc(np.exp, ANY, lambda g, out, x: g * out)
ufunc(np.exp2, ANY, lambda g, out, x: g * (out * _LN2))
ufunc(np.expm1, ANY, lambda g, out, x: g * np.exp(x))
ufunc(np.log, _POSITIVE, lambda g, out, x: g / x)
ufunc(np.log2, _POSITIVE, lambda g, out, x: g / (x * _LN2))
ufunc(np.log10, _POSITIVE, lambda g, out, x: g / (x * _LN10))
ufunc(np.log1p, _SMALL, lambda g, out, x: g / (1 + x))

ufunc(np.sin, ANY, lambda g, out, x: g * np.cos(x))
ufunc(np.cos, ANY, lambda g, out, x: -g * np.sin(x))
ufunc(np.tan, _SMALL, lambda g, out, x: g * (1 + out * out))
ufunc(np.arcsin, _SMALL, lambda g, out, x: g / np.sqrt((1 - x) * (1 + x)))
ufunc(np.arccos, _SMALL, lambda g, out, x: -g / np.sqrt((1 - x) * (1 + x)))
ufunc(np.arctan, ANY, lambda g, out, x: g * np.square(1 / np.hypot(x, 1)))
ufunc(np.sinh, ANY, lambda g, out, x: g * np.cosh(x))
ufunc(np.cosh, ANY, lambda g, out, x: g * np.sinh(x))
ufunc(np.tanh, ANY, lambda g, out, x: g * (1 - out * out))
ufunc(np.arcsinh, ANY, lambda g, out, x: g / np.hypot(x, 1))
ufunc(np.arccosh, (lambda f, x: f(x(3, low=1.2, high=3)),), lambda g, out, x: g / np.sinh(out))
ufunc(np.arctanh, _SMALL, lambda g, out, x: g / ((1 - x) * (1 + x)))
ufunc(np.deg2rad, ANY, lambda g, out, x: np.deg2rad(g), linear="jointly")
ufunc(np.radians, ANY, lambda g, out, x: np.radians(g), linear="jointly")
ufunc(np.rad2deg, ANY, lambda g, out, x: np.rad2deg(g), linear="jointly")
ufunc(np.degrees, ANY, lambda g, out, x: np.degrees(g), linear="jointly")


def _hypot_partial(g: Value, out: Value, x: Value, y: Value | float) -> Value:
    return g * quotient_or_zero(x, out)


def _angle_partial(g: Value, out: Value, y: Value, x: Value | float) -> Value:
    radius = np.hypot(x, y)
    return g * quotient_or_zero(quotient_or_zero(x, radius), radius)


ufunc(np.hypot, PAIRS, _hypot_partial, swapped(_hypot_partial))
ufunc(np.arctan2, PAIRS, _angle_partial, lambda g, out, y, x: -_angle_partial(g, out, x, y))


def _base_partial(g: Value, out: Value, x: Value, y: Value | float) -> Any:
    x = _as_dtype(x, out.dtype)
    if isinstance(y, int | float):  # a number in the program's text, so it is safe to branch on
        y = float(y)
        return g * (2 * x if y == 2 else y * x ** (y - 1) if y else 0)
    y = _as_dtype(y, out.dtype)
    return g * (y * np.where((x == 0) & (y == 0), 1, x) ** (y - 1))


@promoted
def _exponent_partial(g: Value, out: Value, x: Value, y: Value) -> Value:
    return g * (out * np.log(np.where(x == 0, 1, x)))


ufunc(np.power, _POWERS, _base_partial, _exponent_partial)
ufunc(np.float_power, _POWERS, _base_partial, _exponent_partial)


def _log_sum(function: Rule, exponential: Rule) -> None:
    @promoted
    def partial(g: Value, out: Value, x: Value, y: Value) -> Any:
        tied = np.isinf(x) & (x == y)
        gap = np.where(tied, 0, y) - np.where(tied, 0, x)
        return g * exponential(-function(0, gap))  # x - out would lose digits where x is large

    ufunc(function, PAIRS, partial, swapped(partial))


_log_sum(np.logaddexp, np.exp)
_log_sum(np.logaddexp2, np.exp2)


def _sinc_partial(g: Value, out: Value, x: Value) -> Any:
    # Near zero the closed form cancels, so its Taylor series stands in.
    near = np.abs(x) < 0.1
    angle, far = np.where(near, x, 0) * math.pi, np.where(near, 1, x)
    series: Any = 0
    for n in range(7, 0, -1):
        series = series * angle * angle + (-1) ** n * 2 * n / math.factorial(2 * n + 1)
    return g * np.where(near, series * angle * math.pi, (np.cos(far * math.pi) - out) / far)


_sinc = Elementwise("sinc", np.sinc, _sinc_partial)


@implements(np.sinc, *ANY, lambda f, x: f(x(4, low=-0.1, high=0.1)))
def sinc(x: Tensor) -> Tensor:
    return _sinc(x)


# The second operand, with the derivative of the first, which equals it but for rounding.
with_value = Elementwise("with_value", lambda x, value: value, same, None)

_astype = Elementwise("astype", lambda x, dtype: x.astype(dtype), same, linear="jointly")


@implements(np.astype, lambda f, x: f(x(3), np.float64), lambda f, x: f(x(3), np.int32))
def astype(x: Tensor, dtype: DTypeLike, /, *, copy: bool = True) -> Tensor:
    if not copy and x.dtype == dtype:
        return x
    return _astype(x, dtype=check_real(np.empty(0, dtype)).dtype)


def cast(x: Any, dtype: DTypeLike | None) -> Tensor:
    """A tensor of `x`, in `dtype` if one is given."""
    x = as_tensor(x)
    return x if dtype is None or x.dtype == dtype else astype(x, dtype)


def as_operand(x: ArrayLike) -> Any:
    """A tensor or an array. An array stays one, so that a trace still sees it as a constant."""
    return x if isinstance(x, Tensor) or type(x) is np.ndarray else own_array(x)


def as_element(value: ArrayLike, dtype: DTypeLike) -> Value:
    """A tensor or an array of `value`, to be stored among elements of `dtype`."""
    if not isinstance(value, Tensor):
        own_array(value)  # refuses what the cast would drop: a mask, or an imaginary part
        return np.array(value, dtype)
    if value.requires_grad and np.dtype(dtype).kind != "f":
        raise GradientError(
            f"Storing a {value.dtype} value in a tensor of {np.dtype(dtype)} would cut its "
            "gradient. Give that tensor a float dtype, or store value.detach()."
        )
    return cast(value, dtype)


@implements(np.real, *ANY)
def real(val: Tensor) -> Tensor:
    return val


@implements(np.copy, *ANY)
def copy(a: Tensor) -> Value:
    return np.positive(a) if a.dtype.kind == "f" else a.detach()
