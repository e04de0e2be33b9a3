import numpy as np
import pytest

import msgflux as mf
from msgflux.errors import OutOfRangeError, ShapeError
from msgflux.nn import functional as F


def value_and_grad(loss, logits, *args, **kwargs):
    x = mf.tensor(logits, np.float32, requires_grad=True)
    with mf.Tape(grad=True):
        value = loss(x, *args, **kwargs)
    value.backward()
    assert value.dtype == x.grad.dtype == np.float32
    return value.item(), x.grad


def test_cross_entropy_with_smoothing_and_an_ignored_row():
    logits = np.log([[1, 3], [1, 1]])
    value, grad = value_and_grad(F.cross_entropy, logits, [1, -100], label_smoothing=0.2)
    assert value == pytest.approx(-0.1 * np.log(0.25) - 0.9 * np.log(0.75))
    np.testing.assert_allclose(grad, [[0.15, -0.15], [0, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("logits", "value", "grad"),
    [([1e4, -1e4], 2e4, [1, -1]), ([-1e4, 1e4], 0, [0, 0]), ([-np.inf, 0], 0, [0, 0])],
)
def test_cross_entropy_stays_finite(logits, value, grad):
    found = value_and_grad(F.cross_entropy, [logits], [1])
    assert (found[0], found[1].tolist()) == (value, [grad])


def test_cross_entropy_explains_bad_labels():
    for label in (-1, 2):
        with pytest.raises(OutOfRangeError, match=f"label {label} "):
            F.cross_entropy(np.zeros((1, 2)), [label])
    with pytest.raises(ShapeError, match=r"\(1, 2\).*\(3,\)"):
        F.cross_entropy(np.zeros((1, 2)), [0, 0, 0])
