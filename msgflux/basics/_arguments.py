"""Checks on the arguments of built-in modules, so that a bad one is refused at once, by name."""

import math
import numbers
from collections.abc import Collection
from typing import Any

from msgflux.errors import ArgumentError, UsageError


def count(name: str, value: Any, least: int = 1) -> int:
    if type(value) is int and value >= least:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def number(name: str, value: Any, least: float = 0, most: float = math.inf) -> float:
    if type(value) is float and least <= value <= most:
        return value
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (real and least <= float(value) <= most):
        upper = "up" if most == math.inf else f"to {most}"
        raise ArgumentError(f"{name} must be a number from {least} {upper}, not {value!r}.")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):  # "false", from the environment, would count as true
        raise UsageError(f"{name}= takes True or False, not {value!r}.")
    return value


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ArgumentError(
            f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}."
        )
    return value


def finite(name: str, value: object) -> float:
    if (checked := number(name, value)) == math.inf:
        raise ArgumentError(f"{name} must be finite.")
    return checked


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) and float(value) > 0):
        raise ArgumentError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)
