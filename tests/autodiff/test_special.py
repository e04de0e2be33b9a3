"""The ufuncs of `scipy.special`, away from their samples."""

import numpy as np
import pytest
from scipy import special

import msgflux as mf
from msgflux.errors import UnsupportedError


def slopes(f):
    return mf.grad(lambda x: f(x).sum())


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_derivatives_of_digamma_are_scipys_polygamma(order):
    x, f = np.array([-7.3, -1.6, -1e-9, 1e-9, 1, 40, np.inf]), special.digamma
    for _ in range(order):
        f = slopes(f)
    np.testing.assert_allclose(f(x), special.polygamma(order, x), rtol=1e-12)


def test_digamma_far_to_the_left_and_at_its_poles():
    found = slopes(special.digamma)(np.array([-1e14 - 0.5, -2, 0, np.nan]))
    np.testing.assert_allclose(found, [np.pi**2, np.inf, np.inf, np.nan])


@pytest.mark.parametrize("f", [special.erf, special.erfc, special.ndtr, special.expit])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_flat_ends_have_no_slope(f, dtype):
    x = np.array([-np.inf, np.finfo(dtype).min, np.finfo(dtype).max, np.inf], dtype)
    assert not slopes(f)(x).any()


def test_expit_keeps_its_slope_where_it_rounds_to_one():
    assert mf.grad(special.expit)(50.0) == pytest.approx(np.exp(-50), rel=1e-12, abs=0)


def test_xlogy_where_x_is_zero():
    y = np.array([0, -1, np.e])
    dx, dy = mf.vjp(special.xlogy, np.zeros(3), y)[1](np.ones(3))
    assert (dx.tolist(), dy.tolist()) == ([0, 0, 1], [0, 0, 0])


@pytest.mark.parametrize("name", ["erfinv", "j0"])
def test_other_ufuncs_are_refused_by_name(name):
    with pytest.raises(UnsupportedError, match=f"{name} is not supported"):
        getattr(special, name)(mf.tensor(0.5))
