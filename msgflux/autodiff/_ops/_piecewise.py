"""Functions that work element by element, and have kinks or jumps."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff._dispatch import Sample, implements, unsupported
from msgflux.autodiff._families import Constant, Elementwise
from msgflux.autodiff._ops._elementwise import (
    ANY,
    PAIRS,
    as_element,
    cast,
    promoted,
    same,
    swapped,
    ufunc,
)
from msgflux.autodiff._tensor import Tensor, Value, as_tensor
from msgflux.autodiff._types import Rule
from msgflux.errors import ArgumentError, UsageError

ufunc(np.absolute, ANY, lambda g, out, x: g * np.sign(x))
ufunc(np.fabs, ANY, lambda g, out, x: g * np.sign(x))
ufunc(np.copysign, PAIRS, lambda g, out, x, y: g * (np.sign(x) * np.sign(out)), None)
ufunc(np.nextafter, PAIRS, same, None)
ufunc(
    np.heaviside,
    (*PAIRS, lambda f, x: f([-1, 0, 1], x(3))),
    None,
    lambda g, out, x, y: np.where(x == 0, g, 0),
)


def _chooser(function: Rule, loses: Rule) -> None:
    def partial(g: Value, out: Value, x: Value, y: Value | float) -> Value:
        return np.where(loses(out, x, y), 0, np.where(x == y, g * 0.5, g))

    ufunc(function, PAIRS, partial, swapped(partial))


_chooser(np.maximum, lambda out, x, y: x < y)
_chooser(np.minimum, lambda out, x, y: x > y)
_chooser(np.fmax, lambda out, x, y: x != out)
_chooser(np.fmin, lambda out, x, y: x != out)

ufunc(np.remainder, PAIRS, same, promoted(lambda g, out, x, y: -g * (x // y)))
ufunc(np.fmod, PAIRS, same, promoted(lambda g, out, x, y: -g * np.rint((x - out) / y)))
ufunc(
    np.ldexp,
    (lambda f, x: f(x(2, 3), [-1, 0, 3]),),
    lambda g, out, x, n: np.ldexp(g, n),
    None,
    linear="first",
)


@implements(np.divmod, *PAIRS)
def divmod_(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Value, ...]:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


_fraction = Elementwise("modf", lambda x: np.modf(x)[0], same)
_exponent = Constant("frexp", lambda x: np.frexp(x)[1])


@implements(np.modf, *ANY)
def modf(x: ArrayLike, /) -> tuple[Value, ...]:
    fraction = _fraction(x)
    return fraction, np.trunc(cast(x, fraction.dtype))


@implements(np.frexp, *ANY)
def frexp(x: Tensor, /) -> tuple[Value, ...]:
    exponent = _exponent(x)
    return np.ldexp(x, -exponent), exponent


_where = Elementwise(
    "where",
    np.where,
    None,
    lambda g, out, mask, x, y: np.where(mask, g, 0),
    lambda g, out, mask, x, y: np.where(mask, 0, g),
    linear="jointly",
)


@implements(
    np.where,
    lambda f, x: f(x(2, 3) > 0, x(3), 0.5),
    lambda f, x: f([True, False], x(1), x(2)),
    lambda f, x: f(x(3) * [1, 0, 1], 2, x(3)),
    lambda f, x: f(np.array([[True, False], [True, True]]) | (x(2, 2) > 0)),
)
def where(condition: Any, /, *choices: ArrayLike) -> Any:
    if len(choices) == 2:
        if isinstance(condition, Tensor) and condition.dtype.kind == "f":
            condition = condition != 0  # or the result would seem to have a gradient in it
        return _where(condition, *choices)
    if choices:
        raise ArgumentError("np.where takes a condition and two values, or a condition alone.")
    return np.nonzero(condition)


@implements(
    np.select,
    lambda f, x: f([x(2, 3) > 0.5, x(3) > 0], [x(3), 2.0], x()),
    lambda f, x: f([[True, False], [True, False]], [x(2), x(3, 1)]),
)
def select(
    condlist: Iterable[ArrayLike], choicelist: Iterable[ArrayLike], default: ArrayLike = 0
) -> Tensor:
    conditions = [as_tensor(condition) for condition in condlist]
    *choices, default = (
        value if type(value) in (int, float) else as_tensor(value)
        for value in (*choicelist, default)
    )
    if not conditions or len(conditions) != len(choices):
        raise ArgumentError(
            f"np.select needs a choice for each condition, not {len(choices)} for "
            f"{len(conditions)}."
        )
    if any(condition.dtype != bool for condition in conditions):
        raise UsageError("The conditions of np.select must be boolean. Write `value != 0`.")
    result = cast(default, np.result_type(*choices, default))
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = _where(condition, choice, result)
    return result


def _bound(forward: Rule, beyond: Rule) -> Elementwise:
    return Elementwise(
        "clip",
        forward,
        lambda g, out, x, bound: np.where(beyond(x, bound), 0, g),
        lambda g, out, x, bound: np.where(beyond(x, bound), g, 0),
    )


_at_least = _bound(lambda x, bound: np.clip(x, bound, None), np.less)
_at_most = _bound(lambda x, bound: np.clip(x, None, bound), np.greater)
_BOUNDS: tuple[Sample, ...] = (
    lambda f, x: f(x(2, 3), -0.5, 0.5),
    lambda f, x: f(x(2, 3), x(3), x(2, 1)),
    lambda f, x: f(x(4), None, 0),
    lambda f, x: f(x(4), min=0),
    lambda f, x: f(np.arange(3.0), x(3), None),
)


@implements(np.clip, *_BOUNDS)
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> Value:
    if min is not None or max is not None:
        if a_min is not None or a_max is not None:
            raise ArgumentError("np.clip takes a_min and a_max, or min and max, but not both.")
        a_min, a_max = min, max
    a = as_tensor(a)
    if a_min is None and a_max is None:
        return np.copy(a)
    a = a if a_min is None else _at_least(a, a_min)
    return a if a_max is None else _at_most(a, a_max)


@implements(
    np.nan_to_num,
    lambda f, x: f(x(3) + np.array([0, np.nan, 0], np.float32)),
    lambda f, x: f(np.append(x(2), [np.inf, np.nan, -np.inf]), nan=1, posinf=2.0, neginf=-3),
)
def nan_to_num(
    x: Tensor,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Tensor:
    if not copy:
        raise unsupported("np.nan_to_num with copy=False, which writes in place,")
    if x.dtype.kind != "f":
        return x.copy()
    limits = np.finfo(x.dtype)
    fills = (
        nan,
        limits.max if posinf is None else posinf,
        limits.min if neginf is None else neginf,
    )
    for mask, fill in zip((np.isnan(x), x == np.inf, x == -np.inf), fills, strict=True):
        x = _where(mask, as_element(fill, x.dtype), x)
    return x
