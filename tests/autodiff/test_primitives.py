"""`Primitive` and `custom_vjp`."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import msgflux as mf
from msgflux.autodiff import Primitive, RecordedGraph, custom_vjp
from msgflux.errors import ArgumentError, GradientError, ShapeError, UnsupportedError, UsageError
from msgflux.testing import check_gradients

X = np.array([0.5, -1.0, 2.0])


def like_first(x, *_, **__):
    return x.shape, x.dtype


def like_twice(x):
    return [like_first(x)] * 2


def total_gradient(f, x=X):
    return mf.grad(lambda x: f(x).sum())(x)


erf = Primitive(
    "erf",
    np.vectorize(math.erf),
    shape=like_first,
    jvp=lambda x, dx, out: dx[0] * (2 / math.sqrt(math.pi)) * np.exp(-x[0] * x[0]),
)
shift = Primitive(
    "shift",
    lambda x, by: np.roll(x, by),
    shape=like_first,
    jvp=lambda x, dx, out, by: shift(dx[0], by=by),
    transpose=lambda g, x, linear, by: shift(g, by=-by),
)


def test_one_rule_gives_both_modes_and_every_order():
    assert mf.grad(erf)(0.0) == pytest.approx(2 / math.sqrt(math.pi))
    check_gradients(erf, X, order=3)


def test_a_linear_primitive_is_transposed_by_its_rule():
    assert total_gradient(lambda x: shift(x, by=1) * X).tolist() == [-1, 2, 0.5]
    check_gradients(lambda x: shift(x * x, by=1), X, order=3)


def test_operands_that_need_no_gradient_have_zero_tangents():
    times = Primitive(
        "times", np.multiply, shape=like_first, jvp=lambda x, dx, out: dx[0] * x[1] + x[0] * dx[1]
    )
    assert_allclose(total_gradient(lambda x: times(x, 2)), 2)
    assert_allclose(total_gradient(lambda y: times(X, y), 1.0), X.sum())
    check_gradients(times, X, X[::-1])


def test_only_the_seeded_slot_is_linearized():
    ran = []

    def rule(slot, sign):
        return lambda x, dx, out: ran.append(slot) or sign * out[1 - slot] * dx[0]

    sincos = Primitive(
        "sincos",
        lambda x: (np.sin(x), np.cos(x)),
        shape=like_twice,
        jvp=[rule(0, 1), rule(1, -1)],
        outputs=2,
    )
    assert_allclose(total_gradient(lambda x: sincos(x)[1]), -np.sin(X))
    assert_allclose(mf.jvp(lambda x: sincos(x)[1], (X,), (X,))[1], -np.sin(X) * X)
    RecordedGraph.from_primitive(sincos, X).linearize([1])
    assert ran == [1, 1, 1]
    check_gradients(sincos, X)


def test_the_seeds_of_equal_outputs_add():
    twice = Primitive(
        "twice",
        lambda x: (x, x),
        shape=like_twice,
        jvp=lambda x, dx, out: (dx[0], dx[0]),
        outputs=2,
    )
    for f in (twice, mf.checkpoint(lambda x: (x, x)), mf.checkpoint(lambda x: (x * 1,) * 2)):
        assert mf.vjp(f, 1.0)[1]((2.0, 5.0)) == (7,)


def test_foreign_code_cannot_change_a_tensor_or_be_changed_after():
    buffer, weights = np.zeros(3), np.ones(3)

    def reuse(x, weights):
        return np.multiply(x, weights, out=buffer)

    scale = Primitive(
        "scale", reuse, shape=like_first, jvp=lambda x, dx, out, weights: dx[0] * weights
    )
    value, pull_back = mf.vjp(lambda x: scale(x, weights=weights), X)
    first = scale(mf.tensor(X), weights=weights)
    buffer[:] = weights[:] = 9
    assert (first.tolist(), pull_back(value)[0].tolist()) == (X.tolist(), X.tolist())
    with pytest.raises(ValueError, match="read-only"):
        Primitive("sort", lambda x: x.sort(), shape=like_first)(mf.tensor(X))


def primitive(forward=np.exp, shape=like_first, **options):
    return Primitive("mine", forward, shape=shape, **options)


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (primitive(), GradientError, "mine has no jvp rule"),
        (primitive(jvp=lambda x, dx, out: None), GradientError, "gave None"),
        (
            primitive(jvp=lambda x, dx, out: dx[0] * dx[0]),
            GradientError,
            "multiply is used in a way",
        ),
        (primitive(jvp=lambda x, dx, out: dx[0] + 1), GradientError, "add is used in a way"),
        (
            primitive(jvp=lambda x, dx, out: np.where(dx[0] > 0, dx[0], 0)),
            GradientError,
            "not linear",
        ),
        (primitive(jvp=lambda x, dx, out: erf(dx[0])), GradientError, "erf .* no transpose rule"),
        (primitive(jvp=lambda x, dx, out: dx[0][:2]), ShapeError, r"mine .* shape \(2,\)"),
        (primitive(lambda x: (x, x)), UsageError, "outputs=2"),
        (primitive(outputs=2), UsageError, "tuple of 2, but returned a ndarray"),
        (primitive(lambda x: x * 1j), UnsupportedError, "complex"),
        (lambda x: primitive()(x, by=x), UsageError, "by=.*by position"),
        (custom_vjp(np.exp, lambda g, out, x: (g, g)), UsageError, "tuple of 1, but returned 2"),
        (custom_vjp(np.exp, lambda g, out, x: None), GradientError, "None for operand 0"),
        (custom_vjp(np.exp, lambda g, out, x: g[:2]), ShapeError, r"shape \(2,\)"),
    ],
)
def test_a_wrong_rule_is_explained(f, error, message):
    with pytest.raises(error, match=message):
        total_gradient(f)


def test_a_wrong_definition_is_explained():
    with pytest.raises(ArgumentError, match="2 outputs, but 1 jvp rules"):
        primitive(jvp=[abs], outputs=2)
    with pytest.raises(ArgumentError, match="outputs"):
        primitive(outputs=0)
    with pytest.raises(UsageError, match="callable"):
        primitive(shape=(3,))
    with pytest.raises(UsageError, match="two functions"):
        custom_vjp(np.exp, None)
    with mf.Tape(lazy=True), pytest.raises(UsageError, match=r"\(shape, dtype\)"):
        primitive(shape=lambda x: x.shape)(mf.tensor(X))


def foreign_hypot(**options):
    def forward(x, y):
        return np.array([math.hypot(a, y) for a in x])

    def backward(g, out, x, y):
        assert type(g) is type(x) is np.ndarray
        return g * x / out, g * y / out

    return custom_vjp(forward, backward, **options)


def test_custom_vjp_gets_arrays_even_inside_a_tape():
    check_gradients(foreign_hypot(), X, 2.0, order=1, modes=["reverse"])
    x = mf.tensor([3.0], requires_grad=True)
    with mf.Tape(grad=True) as tape:
        assert tape.gradient(foreign_hypot()(x, 4.0), x).tolist() == [0.6]


def test_custom_vjp_with_several_outputs():
    both = custom_vjp(lambda x: (2 * x, 3 * x), lambda g, out, x: 2 * g[0] + 3 * g[1], outputs=2)
    assert_allclose(total_gradient(lambda x: both(x)[1]), 3)
    assert_allclose(total_gradient(mf.checkpoint(lambda x: sum(both(x)))), 5)


def test_custom_vjp_refuses_what_it_cannot_give():
    def f(x):
        return foreign_hypot()(x, 1.0)

    for attempt in (
        lambda: mf.jvp(f, (X,), (X,)),
        lambda: total_gradient(lambda x: total_gradient(f, x)),
    ):
        with pytest.raises(GradientError, match="first derivatives in reverse mode"):
            attempt()
    with pytest.raises(GradientError, match="shape="):
        RecordedGraph.from_function(f, X)
    graph = RecordedGraph.from_function(lambda x: foreign_hypot(shape=like_first)(x, 4.0), [0.0])
    assert graph([3.0])[0].tolist() == [5]
