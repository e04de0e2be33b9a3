"""`grad`, `value_and_grad`, `jacobian`, `jvp` and `vjp`."""

import inspect

import anyio
import numpy as np
import pytest
from numpy.testing import assert_allclose

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, GradientError, ShapeError, UsageError


def forward(f):
    return lambda x: mf.jvp(f, (x,), (1.0,))[1]


MODES = [mf.grad, forward, mf.jacobian]


def test_arrays_go_in_and_arrays_come_out():
    value, gradient = mf.value_and_grad(lambda x: np.sum(x * x))(np.array([1, 2], np.float32))
    assert (type(value), type(gradient), gradient.dtype) == (np.ndarray, np.ndarray, np.float32)
    gradient += 1
    assert (value, gradient.tolist()) == (5, [3, 5])


def test_nests_and_argnums():
    def f(params, scale, x, *, shift):
        return (params["w"][0] * x + params["w"][1] + shift) * scale

    params = {"w": [2.0, 3.0], "unused": np.ones(2), "none": None}
    by_params, by_x = mf.grad(f, (0, -1))(params, 10, 4.0, shift=1)
    np.testing.assert_equal(by_params, {"w": [40, 10], "unused": [0, 0], "none": None})
    assert by_x == 20


def test_one_value_passed_twice_is_two_arguments():
    assert mf.grad(lambda x: mf.grad(lambda a, b: a * a * b)(x, x))(3.0) == 12


@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_nested_derivatives_are_kept_apart(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(2.0))(3.0) == 6
    assert outer(lambda x: x * inner(lambda y: x)(x))(3.0) == 0


def test_any_order_in_any_mix_of_modes():
    def f(x):
        return np.exp(2 * x)

    for order, mode in enumerate([*MODES, forward, mf.grad], start=1):
        f = mode(f)
        assert f(0.0) == pytest.approx(2**order)


def test_jacobian_and_hessian():
    a, x = np.arange(6.0).reshape(2, 3), np.ones(3)
    assert_allclose(mf.jacobian(lambda x: a @ x)(x), a)
    assert_allclose(mf.jacobian(mf.grad(lambda x: (a @ x) @ (a @ x)))(x), 2 * a.T @ a)
    found = mf.jacobian(lambda x, s: {"y": x * s, "empty": x[:0]}, (0, 1))(x, 2.0)
    np.testing.assert_equal(found["y"], (2 * np.eye(3), x))
    assert found["empty"][0].shape == (0, 3)


def test_jvp_and_vjp_with_several_outputs():
    def f(x, y):
        return x * y, [x, 7.0]

    np.testing.assert_equal(mf.jvp(f, (2.0, 3.0), (1.0, 10.0)), ((6, [2, 7]), (23, [1, 0])))
    _, pull_back = mf.vjp(f, 2.0, 3.0)
    assert pull_back((1.0, [10.0, 5.0])) == (13, 2)
    assert pull_back((2.0, [0.0, 0.0])) == (6, 4)


def test_a_transform_touches_no_grad_and_a_tape_sees_through_it():
    w = nn.Parameter(3.0)
    slope = mf.grad(lambda x: w * x * x)
    assert (slope(2.0), w.grad) == (12, None)
    with mf.Tape(grad=True):
        slope(2.0).backward()
        with mf.no_grad():
            assert type(slope(2.0)) is np.ndarray
    assert w.grad == 4


@pytest.mark.anyio
async def test_the_gradient_of_an_async_function_is_async():
    async def f(x):
        await anyio.lowlevel.checkpoint()
        return await nn.Lambda(lambda y: y * y * y).acall(x)

    assert inspect.iscoroutinefunction(mf.grad(f))
    assert await mf.value_and_grad(f)(2.0) == (8, 12)
    assert await mf.grad(mf.grad(f))(2.0) == 12
    with pytest.raises(UsageError, match="async def"):
        mf.vjp(f, 2.0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mf.grad(np.exp)(np.ones(2)), ShapeError, r"shape \(2,\).*jacobian"),
        (lambda: mf.grad(np.exp)(1), GradientError, "Write 1.0"),
        (lambda: mf.grad(lambda x: x > 0)(1.0), GradientError, "bool"),
        (lambda: mf.grad(lambda x: None)(1.0), UsageError, "returned None"),
        (lambda: mf.grad(lambda x: x)(x=1.0), ArgumentError, "keyword"),
        (lambda: mf.grad(np.add, (0, 0))(1.0, 1.0), ArgumentError, "different"),
        (lambda: mf.grad(float)(1.0), GradientError, "cut the gradient"),
        (lambda: mf.jvp(np.exp, np.ones(2), np.ones(2)), UsageError, r"\(x,\)"),
        (lambda: mf.jvp(np.exp, (1.0,), (np.ones(2),)), ShapeError, r"\(2,\)"),
        (lambda: mf.jvp(np.exp, (1.0,), ()), ShapeError, "nested like"),
        (lambda: mf.vjp(lambda x: {"a": x}, 1.0)[1]({"b": 1.0}), ShapeError, "keys"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_has_aux_passes_on_a_second_result_without_differentiating_it():
    def f(x):
        return (x * x).sum(), {"twice": 2 * x, "note": "text"}

    x = np.array([1.0, 2.0])
    slopes, from_grad = mf.grad(f, has_aux=True)(x)
    (value, from_both), same = mf.value_and_grad(f, has_aux=True)(x)
    rows, from_jacobian = mf.jacobian(f, has_aux=True)(x)
    _, tangent, from_jvp = mf.jvp(f, (x,), (x,), has_aux=True)
    _, pull, from_vjp = mf.vjp(f, x, has_aux=True)
    assert (value, tangent) == (5, 10)
    assert [one.tolist() for one in (slopes, same, rows, *pull(1.0))] == [[2, 4]] * 4
    for aux in (from_grad, from_both, from_jacobian, from_jvp, from_vjp):
        assert type(aux["twice"]) is np.ndarray
        assert (aux["twice"].tolist(), aux["note"]) == ([2, 4], "text")
    assert mf.grad(lambda x: mf.grad(f, has_aux=True)(x)[1]["twice"].sum())(x).tolist() == [2, 2]
    with pytest.raises(UsageError, match=r"must return \(value, aux\)"):
        mf.grad(np.sum, has_aux=True)(x)
