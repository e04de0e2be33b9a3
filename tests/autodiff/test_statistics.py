"""Quantiles, interpolation, covariance and windows, at ties, gaps and bad input."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import msgflux as mf
from msgflux.errors import ArgumentError, ShapeError, UnsupportedError

T = mf.tensor([3.0, 1.0, 2.0])
METHODS = (
    "inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen "
    "weibull linear median_unbiased normal_unbiased lower higher midpoint nearest"
)


def gradients(f, *args):
    output, pull = mf.vjp(f, *(np.array(one, float) for one in args))
    return [one.tolist() for one in pull(np.ones_like(output))]


@pytest.mark.parametrize("method", METHODS.split())
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_every_method_gives_numpys_quantiles(method, dtype):
    rng = np.random.default_rng(0)
    for count in (1, 2, 5, 8):
        a = (rng.normal(size=(count, 2)) * 9).astype(dtype)
        for q in (0, 1, 0.5, np.float32(0.25), np.linspace(0, 1, 21)):
            expected = np.quantile(a, q, 0, method=method)
            found = np.quantile(mf.tensor(a), q, 0, method=method).value()
            np.testing.assert_allclose(found, expected, 4 * np.finfo("f4").eps, strict=True)


def test_quantiles_at_ties_and_nans():
    assert gradients(lambda a: np.quantile(a, 0.25), [1, 1, 1]) == [[0.5, 0.5, 0]]
    assert gradients(np.quantile, [0, 1, 5], [0, 0.5, 1])[1] == [2, 8, 0]
    rows = [[1, np.nan, 2], [3, 1, 2]]
    np.testing.assert_array_equal(np.quantile(mf.tensor(rows), 0.25, 1), [np.nan, 1.5])
    assert gradients(lambda a: np.quantile(a, 0.25, 1), rows) == [[[0, 1, 0], [0, 0.5, 0.5]]]


def test_nans_are_left_out_and_get_no_gradient():
    rows = [[1, np.nan, 3], [np.nan] * 3]
    np.testing.assert_array_equal(np.nanmean(mf.tensor(rows), 1), [2, np.nan])
    assert gradients(lambda a: np.nanmean(a, 1), rows) == [[[0.5, 0, 0.5], [0, 0, 0]]]
    assert gradients(np.nansum, rows) == [[[1, 0, 1], [0, 0, 0]]]


def test_interp_on_its_points_beyond_them_and_at_a_step():
    x, xp, fp = [-np.inf, 0, 1, 2, np.inf], [0, 1, 1, 2], [0, 2, 5, 9]
    assert np.interp(mf.tensor(x), xp, fp).tolist() == np.interp(x, xp, fp).tolist()
    assert gradients(np.interp, x, xp, fp) == [[0, 2, 4, 4, 0], [-2, 0, -4, -4], [2, 0, 1, 2]]
    assert gradients(np.interp, [1], [0, 1, 1], [0, 2, 5]) == [[0], [0, 0, 0], [0, 0, 1]]
    assert np.isnan(gradients(np.interp, np.nan, xp, fp)[0])


def test_a_perfect_correlation_keeps_its_curvature():
    for seed in range(10):  # in some, rounding takes it above 1
        x, d = np.random.default_rng(seed).normal(size=(2, 5))

        def f(t, x=x, d=d):
            return np.corrcoef(x, 3 * x + t * d)[0, 1]

        assert f(mf.tensor(0.0)) <= 1
        assert mf.grad(mf.grad(f))(0.0) == pytest.approx((f(1e-3) + f(-1e-3) - 2) / 1e-6, 1e-4)


def test_a_change_spends_the_windows_that_see_it():
    t = mf.tensor(np.arange(5.0))
    windows, head = sliding_window_view(t, 2), t[:2]
    near, far = windows[1], windows[2]
    head += 1
    assert far.tolist() == [2, 3]
    with pytest.raises(mf.errors.UsageError, match="out of date"):
        near.value()


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda: np.quantile(T, 1.5), ValueError, r"range \[0, 1\]"),
        (lambda: np.percentile(T, mf.tensor(101.0)), ValueError, r"range \[0, 100\]"),
        (lambda: np.quantile(T, 0.5, method="best"), ValueError, "'best'"),
        (lambda: np.quantile(T, 0.5, weights=T), UnsupportedError, "weights="),
        (lambda: np.quantile(T[:0], 0.5), ShapeError, "needs values"),
        (
            lambda: mf.grad(lambda q: np.quantile(T, q, method="hazen"))(0.4),
            UnsupportedError,
            "in q, with method='hazen'",
        ),
        (lambda: np.nansum(T, where=T > 1), UnsupportedError, "where="),
        (lambda: np.nanmean(T, dtype=int), ArgumentError, "float dtype"),
        (lambda: np.cov(T, aweights=T), UnsupportedError, "aweights="),
        (lambda: np.cov(T, ddof=0.5), ArgumentError, "whole number"),
        (lambda: np.cov(T, dtype=int), ArgumentError, "float dtype"),
        (lambda: np.corrcoef(T[None, None]), ShapeError, "a vector or a matrix"),
        (lambda: np.interp(1, T, T), ArgumentError, "increasing order"),
        (lambda: np.interp(1, [0, 1], T), ShapeError, "same length"),
        (lambda: np.interp(T, [0, 1], [0, 1], period=2), UnsupportedError, "period="),
        (lambda: sliding_window_view(T, 4), ValueError, "larger than input"),
        (lambda: sliding_window_view(T, 2, writeable=True), UnsupportedError, "writeable="),
    ],
)
def test_mistakes_name_the_cause(attempt, error, words):
    with pytest.raises(error, match=words):
        attempt()
