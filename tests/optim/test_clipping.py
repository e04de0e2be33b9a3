import numpy as np
import pytest

import msgflux.nn as nn
from msgflux.errors import ArgumentError, GradientError, UsageError
from msgflux.optim import clip_grad_norm_


def holding(grad, dtype="f4"):
    parameter = nn.Parameter(np.zeros(np.shape(grad), dtype))
    parameter.grad = grad
    return parameter


@pytest.mark.parametrize(("order", "norm"), [(2, 5), (1, 7), (np.inf, 4)])
def test_the_norm_is_joint_and_counts_each_parameter_once(order, norm):
    own = np.float32([3, 0])
    a, b = holding(own), holding(-4)
    assert clip_grad_norm_([a, b], 10, order) == norm
    assert a.grad is own
    assert clip_grad_norm_(iter([a, b, a, nn.Parameter(1.0), holding([])]), 1, order) == norm
    assert [*a.grad, b.grad] == pytest.approx([3 / norm, 0, -4 / norm])
    assert (own.tolist(), a.grad.dtype) == ([3, 0], np.float32)


@pytest.mark.parametrize(("dtype", "size"), [("f2", 1e3), ("f4", 1e30), ("f8", 1e200)])
def test_gradients_whose_squares_overflow_are_clipped(dtype, size):
    p = holding([3 * size, 4 * size], dtype)
    assert clip_grad_norm_(p, 1) == pytest.approx(5 * size)
    np.testing.assert_allclose(p.grad, [0.6, 0.8], rtol=2e-3)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_norm_that_is_not_finite(bad):
    p = holding([bad, 1])
    with pytest.raises(GradientError, match=f"is {bad}"):
        clip_grad_norm_(p, 1, error_if_nonfinite=True)
    assert p.grad[1] == 1
    np.testing.assert_equal(clip_grad_norm_(p, 1), bad)


def test_arguments():
    assert clip_grad_norm_([], 1) == 0
    with pytest.raises(UsageError, match=r"parameters\(\)"):
        clip_grad_norm_(nn.Linear(1, 1), 1)
    with pytest.raises(ArgumentError, match="max_norm"):
        clip_grad_norm_([], -1)
    with pytest.raises(ArgumentError, match="norm_type"):
        clip_grad_norm_([], 1, 0)


def test_a_float16_gradient_is_scaled_by_a_factor_that_float16_lacks():
    parameter = holding(np.full(10_000, 60_000), "f2")
    clip_grad_norm_(parameter, 0.1)
    np.testing.assert_array_equal(parameter.grad, np.full(10_000, 0.001, "f2"), strict=True)
