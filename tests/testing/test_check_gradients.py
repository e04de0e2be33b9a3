import numpy as np
import pytest

from msgflux.autodiff import Primitive, custom_vjp
from msgflux.errors import ArgumentError, CheckError
from msgflux.testing import check_gradients

X = np.array([0.3, -1.2], np.float32)


def cube(jvp, shape=lambda x: (x.shape, x.dtype)):
    return Primitive("cube", lambda x: x**3, shape=shape, jvp=jvp)


def right(primals, tangents, output):
    return 3 * primals[0] * primals[0] * tangents[0]


def test_right_rules_pass():
    assert check_gradients(cube(right), X, order=3) is None
    assert check_gradients(lambda x, index: (x[index] * x[0], x > 0), X, [1, 1]) is None


def test_a_wrong_first_derivative_is_found_in_either_mode():
    wrong = cube(lambda *args: 1.001 * right(*args))
    for mode in ("forward", "reverse"):
        with pytest.raises(CheckError, match=rf"order 1 \({mode} mode\)"):
            check_gradients(wrong, X, modes=mode)


def test_a_wrong_second_derivative_is_found():
    def frozen(primals, tangents, output):
        x = primals[0]
        return 3 * x * (x.detach() if hasattr(x, "detach") else x) * tangents[0]

    check_gradients(cube(frozen), X, order=1)
    with pytest.raises(CheckError, match="order 2"):
        check_gradients(cube(frozen), X)


def test_the_wrong_argument_is_named():
    product = custom_vjp(np.multiply, lambda g, out, x, y: (g * y, g * y))
    with pytest.raises(CheckError, match="argument 1"):
        check_gradients(product, X, 2 * X, order=1, modes=["reverse"])


def test_a_nan_derivative_fails():
    with pytest.raises(CheckError, match="nan"):
        check_gradients(cube(lambda *args: np.nan * right(*args)), X)


def test_a_wrong_shape_rule_is_found():
    with pytest.raises(CheckError, match=r"float32\[2\], but the value is float64\[2\]"):
        check_gradients(cube(right, lambda x: (x.shape, np.float32)), X)


def test_a_check_of_nothing_is_refused():
    with pytest.raises(ArgumentError, match="nothing to check"):
        check_gradients(np.negative, [1, 2])
    with pytest.raises(ArgumentError, match="nothing to check"):
        check_gradients(lambda x: x > 0, X)


def test_one_mode_alone_can_pass():
    assert check_gradients(cube(right), X, modes="forward") is None
