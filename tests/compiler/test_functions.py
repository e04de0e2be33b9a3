"""SciPy's ufuncs, statistics, factorizations and convolutions compile, with the same results."""

import numpy as np
import pytest
import scipy.special
from scipy.special import digamma, erf, erfc, expit, gammaln, logit, ndtr, xlogy

import msgflux as mf
import msgflux.nn as nn
from msgflux.nn import functional as F

FUNCTIONS = [
    lambda x: erf(x) + erfc(2 * x) + ndtr(x) + logit(expit(x) / 2),
    lambda x: gammaln(x) + digamma(x) + xlogy(x, x * x),
    lambda x: scipy.special.psi(x),
    lambda x: np.nansum(x, 0) + np.nanmean(x) + np.median(x),
    lambda x: np.quantile(x, [0.2, 0.7], 1) + np.percentile(x, 30),
    lambda x: np.cov(x) + np.corrcoef(x),
    lambda x: np.interp(x, [-1, 0, 1], x[0]),
    lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 0),
    lambda x: np.linalg.pinv(x) @ np.linalg.qr(x).Q @ np.linalg.matrix_power(x[:3], 3),
    lambda x: np.linalg.lstsq(x[:, :2], x[:, 2])[0],
    lambda x: F.softmax(F.gelu(F.conv1d(x, x.T[..., None])), dim=0),
    nn.Sequential(nn.Conv1d(4, 6, 2, padding="same", groups=2), nn.GELU(), nn.GELU("tanh")),
]


@pytest.mark.parametrize("f", FUNCTIONS, ids=range(len(FUNCTIONS)))
def test_it_compiles_and_gives_the_eager_value_and_gradient(f):
    fast = mf.compile(f)
    for x in np.random.default_rng(0).normal(size=(2, 4, 3)):
        assert "is compiled" in fast.explain(x)
        np.testing.assert_allclose(fast(x), f(x), 1e-12)
        found, expected = (mf.grad(lambda x, g=g: np.sin(g(x)).sum())(x) for g in (fast, f))
        np.testing.assert_allclose(found, expected, 1e-10, 1e-13)


def test_another_of_scipys_ufuncs_runs_eagerly():
    fast, x = mf.compile(lambda x: scipy.special.j0(x)), np.ones(2)
    assert "uses scipy.special.j0" in fast.explain(x)
    np.testing.assert_array_equal(fast(x), scipy.special.j0(x))
