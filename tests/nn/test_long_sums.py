"""A gradient that adds up many rows is as exact as its dtype."""

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn


def same_index(rows):
    return np.zeros(rows, int)


def zeros(rows, dtype):
    return np.zeros((rows, 2), dtype)


def linear(p, rows):
    layer = nn.Linear(2, 2, dtype=p.dtype)
    layer.bias = p
    return layer(zeros(rows, p.dtype))


def bag(p, rows):
    layer = nn.EmbeddingBag(1, 2, mode="sum", dtype=p.dtype)
    layer.weight = p[None]
    return layer(same_index(rows)[:, None])


USES = {
    "linear": linear,
    "broadcast": lambda p, rows: zeros(rows, p.dtype) + p,
    "rows": lambda p, rows: p[None][same_index(rows)],
    "elements": lambda p, rows: p[np.tile([0, 1], (rows, 1))],
    "bag": bag,
    "einsum": lambda p, rows: np.einsum("ij,j->ij", zeros(rows, p.dtype) + 1, p),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("dtype", "rows"), [(np.float32, 200_000), (np.float16, 5_000)])
@pytest.mark.parametrize("use", USES)
def test_a_gradient_over_many_rows(use, dtype, rows, compiled):
    p, run = nn.Parameter(np.zeros(2, dtype)), USES[use]
    with mf.Tape(grad=True):
        y = (mf.compile(run) if compiled else run)(p, rows)
    y.backward(np.full(y.shape, 0.1, dtype))
    assert p.grad.dtype == dtype
    np.testing.assert_allclose(p.grad, rows * float(dtype(0.1)), rtol=np.finfo(dtype).eps)
