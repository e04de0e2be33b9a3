"""Products, beyond the samples that every function is checked on."""

import numpy as np
import pytest

import msgflux as mf
from msgflux.errors import ArgumentError, ShapeError, UnsupportedError, UsageError


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def assert_multilinear(f, *arrays):
    """The value is NumPy's, and each gradient is what NumPy gives on unit arrays."""
    expected = f(*arrays)
    with mf.Tape(lazy=True):
        pending = f(*map(mf.tensor, arrays))
        assert (pending.shape, pending.dtype) == (expected.shape, expected.dtype)
    seed = normal(*expected.shape)
    value, pull = mf.vjp(f, *arrays)
    np.testing.assert_allclose(value, expected, atol=1e-12)
    for index, (x, gradient) in enumerate(zip(arrays, pull(seed), strict=True)):
        units = np.eye(x.size).reshape(x.size, *x.shape)
        exact = [np.sum(f(*arrays[:index], unit, *arrays[index + 1 :]) * seed) for unit in units]
        np.testing.assert_allclose(gradient, np.reshape(exact, x.shape), atol=1e-12)


@pytest.mark.parametrize("seed", [1.0, -2.5, np.inf])
def test_the_gradient_of_a_trace_is_the_identity(seed):
    for trace in (lambda a: np.einsum("ii->", a), np.trace):
        a = mf.tensor(normal(3, 3), requires_grad=True)
        with mf.Tape(grad=True):
            trace(a).backward(seed)
        np.testing.assert_array_equal(a.grad, np.diag([seed] * 3))


def random_einsum(rng):
    lengths = dict(zip("abZ", rng.integers(1, 4, 3), strict=True))
    terms, arrays = [], []
    for _ in range(rng.integers(1, 4)):
        own = {label: 1 if rng.random() < 0.2 else n for label, n in lengths.items()}
        labels = list(rng.choice(list(lengths), rng.integers(4)))
        shape = [own[label] for label in labels]
        if rng.random() < 0.5:
            place = rng.integers(len(labels) + 1)
            labels.insert(place, "...")
            shape[place:place] = [(), (2,), (1,), (3, 1)][rng.integers(4)]
        terms.append("".join(labels))
        arrays.append(rng.normal(size=shape))
    subscripts = ",".join(terms)
    if rng.random() < 0.7:
        kept = [label for label in lengths if label in subscripts and rng.random() < 0.5]
        subscripts += "->" + "".join(rng.permutation([*kept, "..."]))
    return subscripts, arrays


@pytest.mark.parametrize("seed", range(150))
def test_random_einsums(seed):
    subscripts, arrays = random_einsum(np.random.default_rng(seed))

    def f(*operands):  # NumPy's plain summation is the reference for the optimized one too
        optimize = bool(seed % 2) and isinstance(operands[0], mf.Tensor)
        return np.einsum(subscripts, *operands, optimize=optimize)

    assert_multilinear(f, *arrays)


PATH = ["einsum_path", (1, 2), (0, 1)]


@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (lambda a, b: np.einsum(a, [27, 1], b, [1, 0]), [(2, 3), (3, 4)]),
        (lambda a: np.einsum(a, [0, ..., 0], [..., 0]), [(2, 3, 2)]),
        (lambda *xs: np.einsum("ij,jk,kl", *xs, optimize=PATH), [(2, 3), (3, 2), (2, 2)]),
        (lambda *xs: np.einsum("i,i,i", *xs, optimize="optimal"), [(2,), (2,), (2,)]),
        (lambda a: np.einsum("...i->i", a, optimize=True), [(2, 3)]),
        (lambda a, b: np.einsum("ij,j", a, b), [(2, 0), (1,)]),
        (lambda a: np.einsum("i,i,", a, [1, 2], 3), [(2,)]),
        (lambda a: np.dot([[1, 2]], a), [(3, 2, 2)]),
        (lambda a: a.dot(2), [(2,)]),
        (np.tensordot, [(2, 0, 3), (0, 3, 2)]),
        (lambda a: np.kron([1, 2], a), [(2, 2)]),
        (lambda a: np.cross(a, [1, 2, 3]), [(3,)]),
        (lambda a: np.outer(2, a), [(2, 2)]),
        (lambda a: a.trace(5), [(2, 2)]),
    ],
)
def test_other_forms(f, shapes):
    assert_multilinear(f, *(normal(*shape) for shape in shapes))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.dot(a, a),
        lambda a: np.dot(a, 2.0),
        lambda a: np.inner(a, 2),
        lambda a: np.kron(a, 2.0),
        lambda a: np.vdot(a, a),
        lambda a: np.trace(a),
        lambda a: np.trace(a, dtype=np.float32),
        lambda a: np.einsum("ii", a),
        lambda a: np.einsum("ij,", a, 2.0),
        lambda a: np.einsum("ij,jk", a, a, dtype=np.float64),
        lambda a: np.einsum("ij->i", a, dtype=np.int16, casting="unsafe"),
    ],
)
def test_dtypes_are_numpys(f, dtype):
    a = np.array([[1, 2], [0, 3]], dtype)
    with mf.Tape(lazy=True):
        result = f(mf.tensor(a))
        assert result.dtype == f(a).dtype
    np.testing.assert_array_equal(result.value(), f(a), strict=True)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (lambda a: np.dot(a, a), ShapeError, "3 and 2 differ"),
        (lambda a: np.inner(a, a.T), ShapeError, r"inner .* \(2, 3\), \(3, 2\)"),
        (lambda a: np.tensordot(a, a.T), ShapeError, r"\[2, 3\] and \[3, 2\]"),
        (lambda a: np.vdot(a, a[0]), ShapeError, "6 and 3 differ"),
        (lambda a: np.vecdot(a, a[:, :1]), ShapeError, "differ in length"),
        (lambda a: np.linalg.outer(a, a), ShapeError, "takes vectors"),
        (lambda a: np.cross(a.ravel(), a), ShapeError, "length 3"),
        (lambda a: np.cross(a, a, axis=0), UnsupportedError, "length 2"),
        (lambda a: np.dot(a, a.T, out=np.empty((2, 2))), UnsupportedError, "out="),
        (lambda a: np.einsum("ij,jk", a, a), ShapeError, "'j' differ"),
        (lambda a: np.einsum("ii", a[:1]), ShapeError, "'i' differ"),
        (lambda a: np.einsum("ijk", a), ShapeError, "does not fit"),
        (lambda a: np.einsum("...j->j", a), ShapeError, "needs '...'"),
        (lambda a: np.einsum("ij,jk", a), ArgumentError, "needs 2 operands"),
        (lambda a: np.einsum("i.j", a), ArgumentError, "cannot read"),
        (lambda a: np.einsum("ij->k", a), ArgumentError, "label of the result"),
        (lambda a: np.einsum("ij->ii", a), ArgumentError, "only once"),
        (lambda a: np.einsum(a, [0, 52]), ArgumentError, "0 to 51"),
        (lambda a: np.einsum("ij", a, dtype=np.float32), UsageError, "casting='safe'"),
        (lambda a: np.einsum("ij", a, order="F"), UnsupportedError, "order="),
    ],
)
def test_mistakes_are_refused_at_once(f, error, words, lazy):
    with mf.Tape(lazy=lazy), pytest.raises(error, match=words):
        f(mf.tensor(normal(2, 3)))
