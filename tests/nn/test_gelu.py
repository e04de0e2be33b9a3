"""GELU's accuracy, against the standard library's `erfc`."""

import math
from decimal import Decimal

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError
from msgflux.nn import functional as F

ROOT_2 = Decimal(2).sqrt()


def exact(x):
    """With a correction for the rounding of the argument, which the tail would magnify."""
    z = Decimal(-x) / ROOT_2
    lost = float(z - Decimal(float(z)))
    return x * (math.erfc(z) / 2 - lost * math.exp(-z * z) / math.sqrt(math.pi))


@pytest.mark.parametrize(("dtype", "reach"), [("f2", 3.5), ("f4", 12), ("f8", 37)])
def test_the_exact_form_keeps_its_digits_far_into_the_tail(dtype, reach):
    x = np.linspace(-reach, reach, 70_002).astype(dtype)
    expected = np.array([exact(v) for v in x.tolist()])
    found = F.gelu(x).value()
    assert found.dtype == dtype
    # On the left, rounding x alone moves the result by x * x roundings.
    roundings = 4 + np.minimum(x, 0).astype(float) ** 2
    assert (abs(found - expected) <= roundings * np.finfo(dtype).eps * abs(expected)).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_extremes_give_the_limits_without_a_warning(approximate, dtype):
    large = np.finfo(dtype).max
    x = np.array([-np.inf, -large, 0, large, np.inf, np.nan], dtype)
    value, slope = mf.jvp(nn.GELU(approximate), (x,), (np.ones_like(x),))
    np.testing.assert_array_equal(value, [0, 0, 0, large, np.inf, np.nan])
    np.testing.assert_allclose(slope, [0, 0, 0.5, 1, 1, np.nan], rtol=2 * np.finfo(dtype).eps)


def test_any_layout_and_integers():
    x = np.arange(-3, 3).reshape(2, 3)
    np.testing.assert_array_equal(F.gelu(x.T), F.gelu(x * 1.0).T)
    assert F.gelu(np.ones((0, 2))).shape == (0, 2)


def test_an_unknown_form_is_refused():
    for attempt in (lambda: nn.GELU("fast"), lambda: F.gelu([1.0], approximate=True)):
        with pytest.raises(ArgumentError, match="approximate must be one of 'none', 'tanh'"):
            attempt()
