"""GELU: `x` times a gate that rises from 0 to 1.

The gate is an operand of its own, so that the backward pass need not compute it again. The rule
gives the whole derivative to `x`, and only higher derivatives pass through the gate's own rule.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array, Elementwise, Rule, Value
from msgflux.basics.internal import choice
from msgflux.nn.functional._activations import logistic
from msgflux.nn.functional._normal import normal_cdf
from msgflux.nn.functional._operands import as_float

_FLAT = 40  # beyond this both gates are exactly 0 or 1, and a power of x might overflow
_PEAK = 1 / math.sqrt(2 * math.pi)
_LINEAR, _CUBIC = 4 * _PEAK, 4 * _PEAK * 0.044715


def _density(gate: Value, x: Value) -> Any:
    return np.exp(-0.5 * x * x) * _PEAK


def _tanh_gate(x: Array) -> Any:
    x = np.clip(x, -_FLAT, _FLAT)
    return logistic(x * (_LINEAR + _CUBIC * x * x))  # (1 + tanh(u)) / 2 would cancel on the left


def _tanh_slope(gate: Value, x: Value) -> Any:
    return gate * (1 - gate) * (_LINEAR + 3 * _CUBIC * x * x)


def _gated(forward: Rule, slope: Rule) -> Rule:
    def partial(g: Value, out: Value, x: Value, gate: Value) -> Any:
        x = np.clip(x, -_FLAT, _FLAT)
        return g * (gate + x * slope(gate, x))

    gate = Elementwise(
        "gelu_gate", forward, lambda g, out, x: g * slope(out, np.clip(x, -_FLAT, _FLAT))
    )
    product = Elementwise("gelu", lambda x, gate: np.maximum(x, -_FLAT) * gate, partial, None)
    return lambda x: product(x, gate(x))


FORMS = {"none": _gated(normal_cdf, _density), "tanh": _gated(_tanh_gate, _tanh_slope)}


def gelu(input: ArrayLike, approximate: str = "none") -> Tensor:
    """`x` times the probability that a standard normal value is below `x`.

    Args:
        input: The values.
        approximate: `"none"` for the exact form, or `"tanh"` for the one that GPT-2 uses.
    """
    form, x = FORMS[choice("approximate", approximate, FORMS)], as_float(input)
    output: Tensor = form(x.astype(np.promote_types(x.dtype, np.float32), copy=False))
    return output.astype(x.dtype, copy=False)
