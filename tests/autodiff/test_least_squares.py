"""`pinv`, `lstsq`, `qr` and `matrix_power`, at deficient ranks and bad input."""

import numpy as np
import pytest
from numpy import linalg

import msgflux as mf
from msgflux.errors import ArgumentError, UnsupportedError

rng = np.random.default_rng(0)
A, B, D = rng.normal(size=(5, 3)), rng.normal(size=5), rng.normal(size=(5, 3))
DEPENDENT = A[:, [0, 1, 0]]


def both_modes(f, x, direction):
    output, tangent = mf.jvp(f, (x,), (direction,))
    return tangent.sum(), (mf.vjp(f, x)[1](np.ones_like(output))[0] * direction).sum()


@pytest.mark.parametrize(
    "f",
    [
        lambda a: linalg.pinv(a, 1e-4),
        lambda a: linalg.pinv(a.T, rtol=1e-4),
        lambda a: linalg.lstsq(a, B, 1e-4)[0],
    ],
)
def test_dependent_columns_have_the_exact_derivative_in_any_direction(f):
    expected = (f(DEPENDENT + 1e-6 * D) - f(DEPENDENT - 1e-6 * D)).sum() / 2e-6
    assert both_modes(f, DEPENDENT, D) == pytest.approx([expected] * 2, rel=1e-6)


def test_a_cutoff_that_drops_a_real_value_gives_nan_in_the_matrix_alone():
    assert np.isnan(both_modes(lambda a: linalg.pinv(a, 0.9), A, D)).all()
    assert np.isnan(both_modes(lambda a: linalg.lstsq(a, B, 0.9)[0], A, D)).all()
    expected = (linalg.pinv(A, 0.9) @ B).sum()
    assert both_modes(lambda b: linalg.lstsq(A, b, 0.9)[0], B, B) == pytest.approx([expected] * 2)


@pytest.mark.parametrize("a", [DEPENDENT, A * 0, A[:, :0], A[:0], A[:3], (A * 9).astype(int)])
def test_values_are_numpys_at_any_rank(a):
    for f in (lambda a: linalg.lstsq(a, B[: len(a)]), linalg.qr, lambda a: [linalg.pinv(a)]):
        for found, expected in zip(f(mf.tensor(a)), f(a), strict=True):
            np.testing.assert_allclose(found.value(), expected, 1e-12, 1e-14, strict=True)


def test_compiled_least_squares_raises_where_the_residuals_would_change_shape():
    @mf.compile
    def fit(a):
        x, residuals, _, _ = linalg.lstsq(a, B)
        return x * len(residuals)

    assert "is compiled" in fit.explain(A)
    np.testing.assert_allclose(fit(A), linalg.lstsq(A, B)[0])
    with pytest.raises(UnsupportedError, match=r"dependent columns.*pinv\(a\) @ b"):
        fit(DEPENDENT)


@pytest.mark.parametrize("factor", [0, 1])
@pytest.mark.parametrize("bad", [DEPENDENT, A * 0])
def test_qr_of_dependent_columns_has_a_nan_derivative_in_that_matrix_alone(bad, factor):
    found = mf.grad(lambda a: linalg.qr(a)[factor].sum())(np.stack([bad, A * [1e-20, 1, 1e20]]))
    assert np.isnan(found[0]).all()
    assert np.isfinite(found[1]).all()


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda a: linalg.qr(a, "raw"), UnsupportedError, "mode='raw'"),
        (lambda a: linalg.qr(a, "complete"), UnsupportedError, "Use mode='reduced'"),
        (lambda a: linalg.pinv(a[0]), linalg.LinAlgError, "two axes"),
        (lambda a: linalg.pinv(a, hermitian=True), linalg.LinAlgError, "square"),
        (lambda a: linalg.pinv(a, 0.1, rtol=0.1), ArgumentError, "only one"),
        (lambda a: linalg.pinv(a, [0.1, 0.2]), UnsupportedError, "not one number"),
        (lambda a: linalg.lstsq(a, B[:3]), linalg.LinAlgError, "as many rows"),
        (lambda a: linalg.matrix_power(a, 2), linalg.LinAlgError, "square"),
        (lambda a: linalg.matrix_power(a[:3], 0.5), TypeError, "integer"),
    ],
)
def test_mistakes_name_the_cause(f, error, words):
    with pytest.raises(error, match=words):
        f(mf.tensor(A))
