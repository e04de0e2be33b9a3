"""Gradients at ties, zeros and repeats; operators and methods; and what tensors refuse."""

import operator

import numpy as np
import pytest

import msgflux as mf
from msgflux.autodiff import RecordedGraph
from msgflux.errors import ArgumentError, GradientError, ShapeError, UnsupportedError, UsageError

INF, NAN, LN2 = np.inf, np.nan, np.log(2)
MASK = np.array([True, False, True])

# A function, a point, and the whole Jacobian there, with a row for each element of the result.
JACOBIANS = {
    "repeated index": (lambda x: x[[0, 0, 2]], [1, 2, 3], [[1, 0, 0], [1, 0, 0], [0, 0, 1]]),
    "two set into one slot": (
        lambda v: np.zeros_like(v).at[[0, 0]].set(v),
        [5, 6],
        [[0, 1], [0, 0]],
    ),
    "overwritten": (lambda x: x.at[0].set(7), [5, 6], [[0, 0], [0, 1]]),
    "two added to one slot": (
        lambda v: np.zeros_like(v).at[[0, 0]].add(v),
        [5, 6],
        [[1, 1], [0, 0]],
    ),
    "broadcast_to": (lambda x: np.broadcast_to(x, (4, 3)), [1, 2, 3], np.tile(np.eye(3), (4, 1))),
    "where broadcasts": (lambda x: np.where(MASK, x, 0), [5], [[1], [0], [1]]),
    "where of a float mask": (lambda x: np.where(x, 2 * x, 1), [0, 3], [[0, 0], [0, 2]]),
    "maximum of itself": (lambda x: np.maximum(x, x), [2], [[1]]),
    "maximum tie": (lambda x: np.maximum(x[0], x[1]), [2, 2], [[0.5, 0.5]]),
    "minimum tie": (lambda x: np.minimum(x, 0), [0], [[0.5]]),
    "maximum of nan": (lambda x: np.maximum(x[0], x[1]), [NAN, 2], [[1, 1]]),
    "fmax of nan": (lambda x: np.fmax(x[0], x[1]), [NAN, 2], [[0, 1]]),
    "fmin tie": (lambda x: np.fmin(x[0], x[1]), [2, 2], [[0.5, 0.5]]),
    "max tie": (np.max, [1, 1, 0], [[0.5, 0.5, 0]]),
    "max of nan": (np.max, [1, NAN], [[0, 1]]),
    "min ties by row": (lambda x: x.min(1), [[1, 1], [0, 2]], [[0.5, 0.5, 0, 0], [0, 0, 1, 0]]),
    "sort tie": (np.sort, [1, 1, 0], [[0, 0, 1], [1, 0, 0], [0, 1, 0]]),
    "abs": (abs, [0], [[0]]),
    "fabs": (np.fabs, [0], [[0]]),
    "copysign": (lambda x: np.copysign(x, -1), [0], [[0]]),
    "clip at its bounds": (lambda x: np.clip(x[:2], x[2], x[3]), [0, 1, 0, 1], np.eye(2, 4)),
    "x**0": (lambda x: x**0, [0], [[0]]),
    "x**1": (lambda x: x**1, [0], [[1]]),
    "x**array": (lambda x: x ** np.arange(3), [0], [[0], [1], [0]]),
    "[0, 2]**y": (lambda y: np.array([0, 2]) ** y, [1, 1], [[0, 0], [0, 2 * LN2]]),
    "0**0": (lambda x: x[0] ** x[1], [0, 0], [[0, 0]]),
    "norm squared": (lambda x: np.linalg.norm(x) ** 2, [0, 0], [[0, 0]]),
    "norm": (np.linalg.norm, [0, 0], [[0, 0]]),
    "std": (np.std, [1, 1, 1], [[0, 0, 0]]),
    "std with an inexact mean": (np.std, [0.1, 0.1, 0.1], [[0, 0, 0]]),
    "hypot": (lambda x: np.hypot(x[0], x[1]), [0, 0], [[0, 0]]),
    "arctan2": (lambda x: np.arctan2(x[0], x[1]), [0, 0], [[0, 0]]),
    "sinc": (np.sinc, [0], [[0]]),
    "logaddexp of -inf": (lambda x: np.logaddexp(x[0], x[1]), [-INF, 1], [[0, 1]]),
    "logaddexp of two -inf": (lambda x: np.logaddexp(x[0], x[1]), [-INF, -INF], [[0.5, 0.5]]),
    "logaddexp, large": (lambda x: np.logaddexp(x[0], x[1]), [1e30, 1e30], [[0.5, 0.5]]),
    "remainder jump": (lambda x: x[0] % x[1], [4, 2], [[1, -2]]),
    "remainder, inexact": (lambda x: x[0] % x[1], [1, 0.1], [[1, -9]]),
    "fmod, inexact": (lambda x: np.fmod(x[0], x[1]), [-1, 0.1], [[1, 9]]),
    "heaviside": (lambda x: np.heaviside(x[0], x[1]), [0, 0.5], [[0, 1]]),
    "nan_to_num": (np.nan_to_num, [NAN, INF, 1], np.diag([0, 0, 1])),
    "prod": (np.prod, [2, 0, 3], [[0, 6, 0]]),
    "prod, two zeros": (np.prod, [0, 0, 3], [[0, 0, 0]]),
    "cumprod": (np.cumprod, [2, 0, 3], [[1, 0, 0], [0, 2, 0], [0, 6, 0]]),
    "einsum trace": (lambda a: np.einsum("ii->", a), [[1, 2], [3, 4]], [[1, 0, 0, 1]]),
    "diagonal": (np.diagonal, [[1, 2], [3, 4]], [[1, 0, 0, 0], [0, 0, 0, 1]]),
}


@pytest.mark.parametrize("lazy", [False, True], ids=["eager", "lazy"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", JACOBIANS)
def test_the_derivative_at_an_awkward_point(name, dtype, lazy):
    f, point, jacobian = JACOBIANS[name]
    point, jacobian = np.array(point, dtype), np.array(jacobian, float)
    x = mf.tensor(point, requires_grad=True)
    with mf.Tape(grad=True, lazy=lazy) as tape:
        y = f(x)
    for seed in (np.ones(y.size), np.arange(y.size) * 3 - 2.5):
        [gradient] = tape.gradient(y, [x], seed.reshape(y.shape))
        assert gradient.dtype == dtype
        np.testing.assert_allclose(gradient.value().ravel(), seed @ jacobian, 1e-6, 1e-7)
    tangent = np.arange(x.size) * 2 - 1.5
    _, pushed = mf.jvp(f, (point,), (tangent.reshape(x.shape),))
    np.testing.assert_allclose(pushed.ravel(), jacobian @ tangent, 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("f", "point", "hessian"),
    [
        (np.prod, [2, 0, 3], [[0, 3, 0], [3, 0, 2], [0, 2, 0]]),
        (np.prod, [0, 0, 3], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
        (lambda x: np.cumprod(x).sum(), [2, 0, 3], [[0, 4, 0], [4, 0, 2], [0, 2, 0]]),
        (lambda x: x[0] ** x[1], [2, 0], [[0, 0.5], [0.5, LN2**2]]),
        (lambda x: (x**1 + x**2 + x**3).sum(), [0], [[2]]),
        (lambda x: (x ** np.arange(4)).sum(), [0], [[2]]),
        (lambda x: np.sinc(x).sum(), [0], [[-(np.pi**2) / 3]]),
        (lambda x: np.logaddexp(x[0], x[1]), [1, 1], [[0.25, -0.25], [-0.25, 0.25]]),
    ],
)
def test_second_derivatives_at_zeros_and_ties(f, point, hessian):
    found = mf.jacobian(mf.grad(f))(np.array(point, float))
    np.testing.assert_allclose(found, hessian, atol=1e-12)


def test_where_lets_a_nan_through_unless_its_input_is_guarded():
    with pytest.warns(RuntimeWarning, match="invalid value"):
        assert np.isnan(mf.grad(lambda x: np.where(x >= 0, x, np.sqrt(-x)))(1.0))
    safe = mf.grad(lambda x: np.where(x >= 0, x, np.sqrt(np.where(x >= 0, 1, -x))))
    assert [safe(1.0), safe(0.0), safe(-4.0)] == [1, 1, -0.25]


def assert_same(found, expected):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert isinstance(found, mf.Tensor)
        np.testing.assert_array_equal(found.value(), expected, strict=True)


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
BITWISE = ["and_", "or_", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("other", [2, np.int64(3), [1, 2], np.array([[3], [2]], np.int8)], ids=repr)
@pytest.mark.parametrize(
    ("operation", "dtype"),
    [
        *((getattr(operator, name), "float32") for name in ARITHMETIC + COMPARISONS),
        *((getattr(operator, name), "int16") for name in ARITHMETIC + BITWISE),
        (divmod, "float32"),
    ],
)
def test_an_operator_takes_a_tensor_on_either_side(operation, dtype, other):
    array = np.array([[1, 2], [3, 4]], dtype)
    t = mf.tensor(array)
    assert_same(operation(t, other), operation(array, other))
    assert_same(operation(other, t), operation(other, array))
    assert_same(operation(t, t), operation(array, array))


USES = [
    *("-a", "+a", "abs(a)", "~(a > 0)", "a @ a.T", "[1, 2] @ a", "np.ones((1, 2)) @ a"),
    *("a.T", "a[None].mT", "a.real", "a.imag", "a.conj()", "a.conjugate()", "a.copy()"),
    *("a.all(0)", "a.any(axis=1, keepdims=True)", "a.argmax()", "a.argmin(1)", "a.argsort(0)"),
    *("a.astype(int)", "a.astype('float16', copy=False)", "a.clip(0, 2)", "a.clip(max=1)"),
    *("a.cumprod(1)", "a.cumsum()", "a.diagonal(1)", "a.dot(a.T)", "a.trace()", "a.nonzero()"),
    *("a.flatten()", "a.ravel('F')", "a.reshape(3, 2)", "a.reshape((-1, 2), order='F')"),
    *("a.max(0)", "a.min()", "a.mean(1)", "a.prod(0)", "a.sum((0, 1))", "a.sum(out=None)"),
    *("a.std(ddof=1)", "a.var(0)", "a.repeat(2, 0)", "a.round(1)", "a[:1].squeeze()"),
    *("a.swapaxes(0, 1)", "a.take([2, 0], 1)", "a.transpose()", "a.transpose(1, 0)"),
    *("a.transpose((0, 1))", "np.sort(a[0]).searchsorted(0.5)"),
    # Indices
    *("a[()]", "a[True]", "a[np.int8(1)]", "a[a.argmax() // 3]", "a[:, a.argmax() // 3 :]"),
    *("a[range(2), (0, 2)]", "a[a[:, 0] > 0, 1:]", "a[np.ix_([1], [0, 2])]", "a[a.nonzero()]"),
    # A ufunc's dtype is that of its result.
    *("np.add(a, 0.1, dtype=np.float64)", "np.less(a, 2, dtype=bool)", "np.isnan(a, dtype=bool)"),
    *("np.ldexp(a, 2, dtype=np.float64)", "np.exp(a.astype(np.int8), dtype=np.float32)"),
    # Small dtypes
    *("(a > 0).mean()", "(a > 0).var()", "(a > 0).prod()", "np.diag(a[0] > 0)", "np.pad(a > 0, 1)"),
    *("(a.astype(np.int64) * 2**61).mean()", "a.astype(np.int8).sum(dtype=np.int8)"),
    *("(a.astype(np.float16) * 2e4).mean()", "np.median(np.where(a > 2, np.nan, a), 1)"),
]


@pytest.mark.parametrize("lazy", [False, True], ids=["eager", "lazy"])
@pytest.mark.parametrize("use", USES)
def test_a_tensor_does_what_an_array_does(use, lazy):
    array = np.array([[1.5, -2.25, 0], [3, 0.5, 2]], np.float32)
    with mf.Tape(lazy=lazy):
        found = eval(use, {"np": np, "a": mf.tensor(array)})
    assert_same(found, eval(use, {"np": np, "a": array}))


@pytest.mark.parametrize("digits", [(), (1,), (-1,)])
def test_round_is_numpys(digits):
    array = np.array([1.5, -2.25, 16.06], np.float32)
    assert_same(round(mf.tensor(array), *digits), np.round(array, *digits))


def test_at_leaves_the_old_tensor_alone():
    old = mf.tensor([1.0, 2.0])
    assert old.at[0].set(9).tolist() == [9, 2]
    assert old.at[[1, 1]].add(1).tolist() == [1, 4]
    assert old.tolist() == [1, 2]


def test_a_copy_of_a_parameter_keeps_its_values():
    parameter = mf.nn.Parameter(np.ones(2))
    copy = parameter.copy()
    parameter.assign(np.zeros(2))
    assert copy.tolist() == [1, 1]


def test_one_value_can_be_stored_under_a_mask_that_is_not_yet_known():
    graph = RecordedGraph.from_function(lambda x: x.at[x < 0].set(0).at[x > 1].add(5), np.ones(3))
    assert graph(np.array([-1.0, 1.0, 2.0]))[0].tolist() == [0, 1, 7]


@pytest.mark.parametrize(
    "linear",
    [
        lambda x: np.concatenate([x, np.zeros(2), -x]),
        lambda x: np.pad(x, 1).cumsum(),
        lambda x: np.where(MASK, x / 2, 0).mean(),
        lambda x: x.at[0].set(0).at[[1, 1]].add(x[:2]),
        lambda x: np.triu(np.stack([np.roll(x, 1), np.flip(x)])),
        lambda x: np.diff(np.diag(x)),
    ],
)
def test_linear_functions_can_be_transposed(linear):
    x = np.array([1.0, 2.0, 3.0])
    y, pull = mf.vjp(linear, x)
    [transposed] = RecordedGraph.from_function(linear, x).transpose()(y)
    np.testing.assert_allclose(transposed.value(), pull(y)[0])


@pytest.mark.parametrize(
    "affine",
    [
        lambda x: np.append(x, 1.0),
        lambda x: np.vstack([x, [1, 1]]),
        lambda x: np.pad(x, 1, constant_values=1),
        lambda x: x.at[0].set(1),
    ],
)
def test_joining_a_constant_is_not_linear(affine):
    with pytest.raises(GradientError, match="concatenate"):
        RecordedGraph.from_function(affine, np.ones(2)).transpose()


@pytest.mark.parametrize(
    ("use", "named"),
    [
        ("np.unique(t)", "np.unique"),
        ("np.fft.fft(t)", "np.fft.fft"),
        ("np.bitwise_count(t)", "np.bitwise_count"),
        ("np.add.reduce(t)", "np.add.reduce"),
        ("np.add(t, 1, array)", "out="),
        ("array.__iadd__(t)", "out="),
        ("np.add(t, 1, where=array > 0)", "where="),
        ("np.sum(t, where=array > 0)", "where="),
        ("np.sum(t, 0, None, array[0])", "out="),
        ("np.max(t, 0, array[0])", "out="),
        ("np.argmax(t, 0, array[0])", "out="),
        ("np.any(t, 0, array[0])", "out="),
        ("np.cumsum(t, 0, None, array)", "out="),
        ("np.std(t, 0, None, array[0])", "out="),
        ("np.round(t, 0, array)", "out="),
        ("np.take(t, [0, 1], 0, array)", "out="),
        ("np.clip(t, 0, 1, array)", "out="),
        ("np.stack([t[0], t[1]], 0, array)", "out="),
        ("np.concatenate([t], out=array)", "out="),
        ("np.clip(t, 0, 1, casting='no')", "casting="),
        ("t.astype(int, casting='safe')", "casting="),
        ("t.clip(0, 1, out=array)", "out="),
        ("t.max(initial=0)", "initial="),
        ("t.reshape(4, copy=True)", "copy="),
        ("t.ravel('K')", "order='K'"),
        ("np.sort(t, order='field')", "order="),
        ("np.nan_to_num(t, copy=False)", "copy=False"),
        ("np.pad(t, 1, 'mean')", "mode='mean'"),
        ("np.pad(t, 1, 'reflect', reflect_type='odd')", "reflect_type='odd'"),
        ("t * 1j", "complex"),
        ("t == 1j", "complex"),
        ("t + array.astype(complex)", "complex"),
        ("t.astype(complex)", "complex"),
        ("t.sum(dtype=complex)", "complex"),
        ("np.sqrt(t, dtype=complex)", "complex"),
        ("np.zeros_like(t, complex)", "complex"),
        ("np.concatenate([t, array * 1j])", "complex"),
        ("t.at[0].set(1j)", "complex"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(use, named):
    array = np.ones((2, 2))
    with pytest.raises(UnsupportedError) as caught:
        eval(use, {"np": np, "t": mf.tensor(array * 2, requires_grad=True), "array": array})
    assert named in str(caught.value)
    assert (array == 1).all()


@pytest.mark.parametrize("lazy", [False, True], ids=["eager", "lazy"])
@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        ("np.concatenate([t, t.T])", ShapeError, r"\(2, 3\), \(3, 2\)"),
        ("np.concatenate([t[0, 0], t[0, 0]])", ShapeError, "np.stack"),
        ("np.concatenate([t], dtype=int)", UsageError, "astype"),
        ("np.stack([t, t[0]])", ShapeError, r"\(2, 3\), \(3,\)"),
        ("np.block([[t], t])", ArgumentError, "same number of lists"),
        ("np.split(t, 2, 1)", ValueError, "equal division"),
        ("np.average(t, 0, [1, 2, 3])", ShapeError, "Weights"),
        ("np.take_along_axis(t, np.array([0]), 1)", ShapeError, "expand_dims"),
        ("np.take_along_axis(t, t > 0, 1)", UsageError, "integer"),
        ("np.take(t, 0, mode='nearest')", ArgumentError, "nearest"),
        ("np.select([t], [t])", UsageError, "boolean"),
        ("np.select([t > 0], [t, t])", ArgumentError, "a choice for each"),
        ("np.clip(t, 0, 1, min=0)", ArgumentError, "not both"),
        ("np.var(t, ddof=1, correction=1)", ArgumentError, "only one"),
        ("np.diff(t, -1)", ArgumentError, "negative"),
        ("np.diag(t[None])", ShapeError, "np.diagonal"),
        ("t[:0].max()", ShapeError, "zero-size"),
        ("t.sum(2)", np.exceptions.AxisError, "out of bounds"),
        ("t[2]", IndexError, "out of bounds"),
        ("t.at[2].set(0)", IndexError, "out of bounds"),
        ("t.at[0].set([1, 2])", ShapeError, r"\(2,\) do not fit"),
        ("t.at[[0]].add(t)", ShapeError, "do not fit"),
        ("np.zeros_like(t, int).at[0].set(t[0])", GradientError, "detach"),
    ],
)
def test_a_mistake_raises_on_its_own_line(use, error, message, lazy):
    t = mf.tensor(np.ones((2, 3)), requires_grad=True)
    with mf.Tape(grad=True, lazy=lazy), pytest.raises(error, match=message):
        eval(use, {"np": np, "t": t})


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    "name",
    [
        "sum",
        "prod",
        "max",
        "min",
        "ptp",
        "any",
        "all",
        "count_nonzero",
        "argmax",
        "argmin",
        "cumsum",
        "squeeze",
    ],
)
def test_a_scalar_has_the_axes_that_numpy_gives_it(name, axis):
    found, expected = (getattr(np, name)(x, axis=axis) for x in (mf.tensor(2.0), np.array(2.0)))
    np.testing.assert_array_equal(found.value(), expected, strict=True)
    with pytest.raises(np.exceptions.AxisError):
        getattr(np, name)(mf.tensor(2.0), axis=1)
