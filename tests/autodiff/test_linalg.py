"""Linear algebra where it is delicate: singular matrices, repeated values and kinks."""

import itertools
import math

import numpy as np
import pytest
from numpy import linalg
from numpy.testing import assert_allclose, assert_array_equal

import msgflux as mf
from msgflux.errors import ArgumentError, ShapeError, UnsupportedError


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def with_spectrum(*values):
    """A symmetric matrix, in which equal eigenvalues differ by rounding."""
    q = linalg.qr(normal(len(values), len(values))).Q
    return (q * values) @ q.T


def weighted(y):
    return np.sum(y * normal(*y.shape))


def differences(f, a, step=1e-6):
    units = step * np.eye(a.size).reshape(a.size, *a.shape)
    return np.reshape([(f(a + unit) - f(a - unit)) / (2 * step) for unit in units], a.shape)


@pytest.mark.parametrize("seed", [1.0, -2.5])
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        *(((3,), order) for order in (None, 1, 2, 3, 1.5, 0.5, -1, np.inf, -np.inf)),
        *(((2, 3), order) for order in (None, "fro", "nuc", 1, -1, 2, -2, np.inf)),
    ],
)
def test_a_squared_norm_is_flat_at_zero(shape, order, seed):
    x = mf.tensor(np.zeros(shape), requires_grad=True)
    with mf.Tape(grad=True):
        (linalg.norm(x, order) ** 2).backward(seed)
    assert_array_equal(x.grad, np.zeros(shape))


def test_a_zero_row_or_element_does_not_spoil_a_norm():
    rows = np.array([[0.0, 0.0], [3.0, -4.0]])
    assert_allclose(mf.grad(lambda x: linalg.norm(x, axis=1).sum())(rows), [[0, 0], [0.6, -0.8]])
    assert_allclose(mf.grad(lambda x: linalg.norm(x, 0.5))(np.array([0.0, -4.0])), [0, -1])
    assert_allclose(mf.jacobian(mf.grad(linalg.norm))(np.array([0.0, 2.0])), [[0.5, 0], [0, 0]])


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("order", [None, "fro", "nuc", 0, 1, -1, 2, -2, 2.5, np.inf, -np.inf])
def test_norms_equal_numpys_or_are_refused_alike(order, keepdims, dtype):
    for shape, axis in itertools.product([(), (3,), (2, 3), (2, 3, 4)], [None, -1, (1, 0), (0, 2)]):
        x = (1 + abs(5 * normal(*shape))).astype(dtype)
        try:
            expected = linalg.norm(x, order, axis, keepdims)
        except ValueError:
            with pytest.raises((ArgumentError, np.exceptions.AxisError)):
                linalg.norm(mf.tensor(x), order, axis, keepdims)
        else:
            found = linalg.norm(mf.tensor(x), order, axis, keepdims).value()
            assert_allclose(found, expected, rtol=1e-6, strict=True)


def leibniz(a):
    """The determinant as a polynomial, which is right everywhere."""
    orders = itertools.permutations(range(len(a)))
    return sum(
        round(linalg.det(np.eye(len(a))[list(order)])) * math.prod(a[ij] for ij in enumerate(order))
        for order in orders
    )


SINGULAR = [
    np.arange(1.0, 10).reshape(3, 3),
    np.outer([1.0, 2, 3], [2, -1, 1]),
    np.array([[1.0, 0, 2], [0, 0, 0], [3, 0, 4]]),
    np.zeros((3, 3)),
    np.zeros((2, 2)),
    np.zeros((1, 1)),
]


@pytest.mark.parametrize("a", SINGULAR)
def test_det_is_right_at_singular_matrices_to_third_order(a):
    ours, exact = linalg.det, leibniz
    for order in range(3):
        assert_allclose(mf.grad(ours)(a), mf.grad(exact)(a), atol=1e-11)
        direction = np.cos(normal(*a.shape) + order)
        ours, exact = (
            lambda x, f=f, direction=direction: np.sum(mf.grad(f)(x) * direction)
            for f in (ours, exact)
        )


def test_det_keeps_its_accuracy_at_extreme_scales():
    a = normal(3, 3) * [1e-12, 1, 1e12] * [[1e9], [1e-9], [1]]
    assert_allclose(mf.grad(linalg.det)(a), mf.grad(leibniz)(a), rtol=1e-11)
    rotation = linalg.qr(normal(500, 500)).Q
    assert_allclose(mf.grad(linalg.det)(rotation), linalg.det(rotation) * rotation, atol=1e-10)


def test_one_bad_matrix_leaves_the_other_determinants_alone():
    batch = np.array([[[1.0, 2], [2, 4]], [[np.nan, 0], [0, 1]]])
    with np.errstate(invalid="ignore"):
        gradient = mf.grad(lambda a: linalg.det(a).sum())(batch)
    assert_allclose(gradient[0], [[4, -2], [-2, 1]])
    assert np.isnan(gradient[1]).all()


def test_slogdet_has_no_gradient_at_a_singular_matrix():
    with pytest.raises(linalg.LinAlgError, match="Singular"):
        mf.grad(lambda a: linalg.slogdet(a).logabsdet)(np.ones((2, 2)))


@pytest.mark.parametrize(
    ("f", "unread"),
    [
        (linalg.cholesky, np.triu),
        (lambda a: linalg.cholesky(a, upper=True), np.tril),
        (lambda a: linalg.eigh(a).eigenvectors ** 2, np.triu),
        (lambda a: linalg.eigvalsh(a, "u"), np.tril),
        (lambda a: linalg.svd(a, hermitian=True).S, np.triu),
    ],
)
def test_the_triangle_that_is_not_read_gets_no_gradient(f, unread):
    a = with_spectrum(1, 2, 4) + normal(3, 3) / 10
    gradient = mf.grad(lambda x: weighted(f(x)))(a)
    assert_allclose(gradient, differences(lambda x: weighted(f(x)), a), atol=1e-7)
    assert not unread(gradient - np.diag(np.diag(gradient))).any()


REPEATED = [np.eye(3), np.zeros((3, 3)), with_spectrum(1, 1, 2), with_spectrum(0, 0, 2)]


@pytest.mark.parametrize("a", REPEATED)
@pytest.mark.parametrize(
    "values",
    [
        linalg.eigvalsh,
        linalg.svdvals,
        lambda a: linalg.eigh(a).eigenvalues,
        lambda a: linalg.svd(a).S,
        lambda a: linalg.svd(a[:1]).S,
    ],
)
def test_a_loss_on_repeated_values_has_its_gradient(values, a):
    def loss(x):
        return np.cos(values(x)).sum()

    expected = differences(loss, a)
    assert_allclose(mf.grad(loss)(a), expected, atol=1e-8)
    assert_allclose(mf.jvp(loss, (a,), (normal(3, 3),))[1], weighted(expected), atol=1e-8)


def rebuilt_by_eigh(a):
    values, vectors = linalg.eigh(a)
    return (vectors * values[..., None, :]) @ vectors.mT


def rebuilt_by_svd(a):
    u, s, vh = linalg.svd(a, full_matrices=False)
    return (u * s[..., None, :]) @ vh


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("a", REPEATED)
@pytest.mark.parametrize("rebuilt", [rebuilt_by_eigh, rebuilt_by_svd])
def test_the_vectors_of_repeated_values_give_nan_in_their_own_matrix(rebuilt, a, dtype):
    batch = np.stack([a, with_spectrum(1, 2, 3)]).astype(dtype)
    gradient = mf.grad(lambda x: np.linalg.trace(rebuilt(x)).sum())(batch)
    assert np.isnan(gradient[0]).any()
    assert_allclose(gradient[1], np.eye(3), atol=1e-5)


def test_a_zero_singular_value_matters_only_to_the_longer_vectors():
    tall = np.outer([1.0, 2, 3], [1, 2])
    assert np.isnan(mf.grad(lambda a: weighted(rebuilt_by_svd(a)))(tall)).all()
    assert_allclose(mf.grad(lambda a: weighted(rebuilt_by_svd(a)))(tall[:2]), normal(2, 2))


@pytest.mark.parametrize(
    ("shape", "part"),
    [
        ((2, 3), lambda r: r.Vh[-1]),
        ((5, 2), lambda r: r.U[:, :2]),
        ((2, 5), lambda r: r.Vh[:2]),
        ((2, 5), lambda r: r.U),
    ],
)
def test_full_matrices_has_gradients_where_the_vectors_are_determined(shape, part):
    def loss(a):
        return weighted(part(linalg.svd(a)) ** 2)

    assert_allclose(mf.grad(loss)(normal(*shape)), differences(loss, normal(*shape)), atol=1e-7)


def test_an_arbitrary_basis_of_the_null_space_gives_nan():
    a = normal(4, 2)
    assert np.isnan(mf.grad(lambda x: linalg.svd(x).U[0, 2] - linalg.svd(x).U[0, 3])(a)).all()
    _, tangent = mf.jvp(lambda x: linalg.svd(x).U, (a,), (a,))
    assert_array_equal(np.isnan(tangent), [[False, False, True, True]] * 4)


@pytest.mark.parametrize("f", [linalg.slogdet, linalg.eigh, linalg.svd])
@pytest.mark.parametrize("a", [np.array([[2, 1], [1, 3]]), np.zeros((0, 2, 2), np.float32)])
def test_results_are_numpys_named_tuples(f, a):
    with mf.Tape(lazy=True):
        result = f(mf.tensor(a))
    assert type(result) is type(f(a))
    for found, expected in zip(result, f(a), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_array_equal(found.value(), expected)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        *(
            (f, linalg.LinAlgError, r"square .* \(2, 3\)")
            for f in (linalg.inv, linalg.det, linalg.slogdet, linalg.cholesky, linalg.eigh)
        ),
        (lambda a: linalg.svd(a[0]), linalg.LinAlgError, "two axes"),
        (lambda a: linalg.solve(a[:, :2], a.T), ShapeError, "2 rows"),
        (lambda a: linalg.solve(a[:, :2], a[0]), ShapeError, "2 rows"),
        (lambda a: linalg.solve(a[:, :2], 1.0), ShapeError, "2 rows"),
        (lambda a: linalg.eigh(a[:, :2], "both"), ArgumentError, "UPLO"),
        (lambda a: linalg.svd(a.astype(np.float16)), TypeError, "float16"),
        (linalg.eig, UnsupportedError, "np.linalg.eig"),
    ],
)
def test_mistakes_are_refused_at_once(f, error, words, lazy):
    with mf.Tape(lazy=lazy), pytest.raises(error, match=words):
        f(mf.tensor(normal(2, 3)))
