"""Holds derivative rules to finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor, jvp, vjp
from msgflux.autodiff.internal import Array, leaves_of
from msgflux.basics.internal import choice, count
from msgflux.errors import ArgumentError, CheckError
from msgflux.tape import Tape

_Function = Callable[..., list[Any]]


def check_gradients(
    f: Callable[..., Any],
    *args: Any,
    order: int = 2,
    modes: Sequence[str] = ("forward", "reverse"),
    step: float = 1e-5,
    rtol: float = 1e-5,
    atol: float = 1e-7,
) -> None:
    """Raise `CheckError` unless the derivatives of `f` at `args` agree with finite differences.

    It works in float64, along seeded random directions. It also checks that shape rules tell the
    truth, by running `f` in a lazy tape. Choose arguments away from kinks.

    Args:
        f: A primitive, or any function of tensors.
        *args: The arguments of `f`. The floating ones are differentiated.
        order: The highest derivative to check. `custom_vjp` has only the first.
        modes: The modes to check: `"forward"`, `"reverse"` or both. `custom_vjp` has only reverse.
        step: The step size of the central differences.
        rtol: The relative tolerance.
        atol: The absolute tolerance.
    """
    modes = [
        choice("modes", mode, ("forward", "reverse"))
        for mode in ([modes] if isinstance(modes, str) else modes)
    ]
    arrays = [np.asarray(arg) for arg in args]
    varying = [index for index, array in enumerate(arrays) if array.dtype.kind == "f"]
    if not varying or not modes:
        raise ArgumentError("There is nothing to check. Give a floating-point argument and a mode.")

    def floats_only(*floats: Tensor) -> list[Any]:
        given = dict(zip(varying, floats, strict=True))
        outputs = leaves_of(f(*(given.get(index, arg) for index, arg in enumerate(args))))
        return [y for y in outputs if np.result_type(getattr(y, "dtype", y)).kind == "f"]

    point = [arrays[index].astype(np.float64) for index in varying]
    _Checker(modes, step, rtol, atol).check(floats_only, point, count("order", order), [])
    with Tape(lazy=True):
        lazy = [
            (y.shape, y.dtype, y.value())
            for y in floats_only(*map(Tensor, point))
            if isinstance(y, Tensor)
        ]
    for shape, dtype, value in lazy:
        if (shape, dtype) != (value.shape, value.dtype):
            raise CheckError(
                f"A shape rule gives {dtype}{list(shape)}, but the value is "
                f"{value.dtype}{list(value.shape)}."
            )


class _Checker:
    def __init__(self, modes: Sequence[str], step: float, rtol: float, atol: float) -> None:
        self._modes, self._step, self._rtol, self._atol = modes, step, rtol, atol
        self._random = np.random.default_rng(0)

    def check(self, f: _Function, point: list[Array], order: int, taken: list[str]) -> None:
        values = _evaluate(f, point)
        if not values:
            raise ArgumentError("There is nothing to check: the function gave no floating result.")
        seeds = self._like(values)
        # One argument at a time, so that a failure can say which rule is wrong.
        for index, direction in enumerate(self._like(point)):
            tangents = [direction if n == index else np.zeros_like(x) for n, x in enumerate(point)]
            ahead, behind = (
                _evaluate(
                    f, [x + sign * self._step * t for x, t in zip(point, tangents, strict=True)]
                )
                for sign in (1, -1)
            )
            slopes = [(a - b) / (2 * self._step) for a, b in zip(ahead, behind, strict=True)]
            if "forward" in self._modes:
                for found, slope in zip(jvp(f, point, tangents)[1], slopes, strict=True):
                    self._compare(found, slope, [*taken, "forward"], index)
            if "reverse" in self._modes:
                found = np.vdot(vjp(f, *point)[1](seeds)[index], direction)
                self._compare(found, sum(map(np.vdot, slopes, seeds)), [*taken, "reverse"], index)
        if order > 1:
            directions = self._like(point)
            derivatives: dict[str, _Function] = {
                "forward": lambda *x: list(jvp(f, x, directions)[1]),
                "reverse": lambda *x: list(vjp(f, *x)[1](seeds)),
            }
            for mode in self._modes:
                self.check(derivatives[mode], point, order - 1, [*taken, mode])

    def _like(self, arrays: Sequence[Array]) -> list[Array]:
        return [self._random.standard_normal(array.shape) for array in arrays]

    def _compare(self, found: ArrayLike, expected: ArrayLike, modes: list[str], index: int) -> None:
        if not np.allclose(found, expected, self._rtol, self._atol):
            raise CheckError(
                f"The derivative of order {len(modes)} ({' over '.join(modes[::-1])} mode) is "
                f"wrong for floating argument {index}. Along a random direction the rules give "
                f"{np.asarray(found)}, but finite differences give {np.asarray(expected)}."
            )


def _evaluate(f: _Function, point: Sequence[Array]) -> list[Array]:
    return [y.value() if isinstance(y, Tensor) else np.asarray(y) for y in f(*map(Tensor, point))]
