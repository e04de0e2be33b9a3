import numpy as np
import pytest

import msgflux as mf
from msgflux.errors import ArgumentError, OutOfRangeError, ShapeError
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


def test_a_class_with_no_share_may_have_any_logit():
    for target in ([[0.0, 1.0]], [1]):
        assert value_and_grad(F.cross_entropy, [[-np.inf, 0]], target)[0] == 0
    value, grad = value_and_grad(F.cross_entropy, [[-np.inf, 0]] * 2, [0, 1], [0, 1])
    assert (value, grad.tolist()) == (0, [[0, 0], [0, 0]])


def test_the_mean_of_nothing_is_nan_and_trains_nothing():
    value, grad = value_and_grad(F.cross_entropy, [[1, 2]], [-100], label_smoothing=0.1)
    assert np.isnan(value)
    assert grad.tolist() == [[0, 0]]
    assert np.isnan(F.mse_loss([], []).item())
    assert np.isnan(F.cross_entropy(np.ones((0, 2)), []).item())


def test_a_float16_mean_does_not_overflow():
    loss = F.mse_loss(np.full(1000, 20, np.float16), np.zeros(1000))
    assert (loss.item(), loss.dtype) == (400, np.float16)


@pytest.mark.parametrize(
    ("logit", "target", "value", "grad"),
    [
        (0, 1, np.log(2), -0.5),
        (1e4, 0, 1e4, 1),
        (-1e4, True, 1e4, -1),
        (50, 1, np.exp(-50), -np.exp(-50)),
        (np.inf, 1, 0, 0),
        (-np.inf, 0, 0, 0),
    ],
)
def test_binary_cross_entropy_is_exact_at_the_extremes(logit, target, value, grad):
    found = value_and_grad(F.binary_cross_entropy_with_logits, logit, target)
    np.testing.assert_allclose(found, (value, grad), rtol=1e-6)


def test_binary_cross_entropy_has_no_kink_at_zero():
    curvature = mf.grad(mf.grad(lambda x: F.binary_cross_entropy_with_logits(x, 1)))
    assert curvature(0.0) == 0.25


def test_mse_loss():
    value, grad = value_and_grad(F.mse_loss, [1, 5], [0, 2])
    assert (value, grad.tolist()) == (5, [1, 3])
    assert F.mse_loss([1, 5], [0, 2], reduction="none").tolist() == [1, 9]
    assert F.mse_loss([1, 5], [0, 2], weight=[3, 1]).item() == 3


@pytest.mark.parametrize("loss", [F.mse_loss, F.binary_cross_entropy_with_logits])
def test_nothing_is_broadcast_by_surprise(loss):
    column, row = np.ones((3, 1)), np.ones(3)
    with pytest.raises(ShapeError, match=r"\(3, 1\) with a target of shape \(3,\)"):
        loss(column, row)
    with pytest.raises(ShapeError, match=r"weight .*shape \(3,\)"):
        loss(column, column, weight=row)
    with pytest.raises(ArgumentError, match="reduction"):
        loss(row, row, reduction="average")


@pytest.mark.parametrize("smoothing", [0, 0.3])
@pytest.mark.parametrize("ignored", [-100, 1])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_unit_weights_change_nothing(smoothing, ignored, reduction):
    logits, labels = np.random.default_rng(0).normal(size=(4, 3)) * 5, [2, ignored, 0, 2]
    options = {"label_smoothing": smoothing, "ignore_index": ignored, "reduction": reduction}
    plain, weighted = (
        mf.value_and_grad(F.cross_entropy)(logits, labels, weight, **options)
        for weight in (None, np.ones(3))
    )
    for found, expected in zip(plain, weighted, strict=True):
        np.testing.assert_allclose(found, expected, 1e-12, 1e-15)


@pytest.mark.parametrize("rows", [64, 65])
@pytest.mark.parametrize("ignored", [-100, 1])
@pytest.mark.parametrize("order", "CF")
def test_the_mean_cross_entropy_is_that_of_the_counted_rows(rows, ignored, order):
    rng = np.random.default_rng(0)
    logits, labels = np.array(rng.normal(size=(rows, 3)), order=order), rng.integers(3, size=rows)
    counted = (labels != ignored).sum()
    fused = value_and_grad(F.cross_entropy, logits, labels, ignore_index=ignored)
    by_rows = value_and_grad(
        lambda x: (
            F.cross_entropy(x, labels, ignore_index=ignored, reduction="none").sum() / int(counted)
        ),
        logits,
    )
    for found, expected in zip(fused, by_rows, strict=True):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-7)


@pytest.mark.parametrize("rows", [5, 100])
@pytest.mark.parametrize("classes", [32, 33])
@pytest.mark.parametrize("smoothing", [0.0, 0.25])
def test_the_cross_entropys_gradient_is_the_shares_less_the_targets(rows, classes, smoothing):
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(rows, classes)), rng.integers(classes, size=rows)
    _, found = value_and_grad(F.cross_entropy, logits, labels, label_smoothing=smoothing)
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    targets = (labels[:, None] == np.arange(classes)) * (1 - smoothing) + smoothing / classes
    np.testing.assert_allclose(found, (shares - targets) / rows, 1e-5, 1e-8)


@pytest.mark.parametrize(("rows", "classes"), [(1, 3), (64, 3), (65, 3), (5, 33)])
@pytest.mark.parametrize("smoothing", [0.0, 0.25])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_the_compiled_cross_entropy_equals_the_eager_one(rows, classes, smoothing, reduction):
    def eager(x, labels):
        return F.cross_entropy(x, labels, reduction=reduction, label_smoothing=smoothing)

    rng, compiled = np.random.default_rng(0), mf.compile(eager)
    logits, labels = rng.normal(size=(rows, classes)), rng.integers(classes, size=rows)
    for first in (labels[0], -100):  # one program serves both
        labels[0] = first
        results = [value_and_grad(loss, logits, labels) for loss in (compiled, eager)]
        for found, expected in zip(*results, strict=True):
            np.testing.assert_array_equal(found, expected)
