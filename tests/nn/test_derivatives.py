"""Every layer and loss, in both modes, to second order, lazily and with no values at all."""

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.autodiff import RecordedGraph
from msgflux.nn import functional as F

MASK = np.array([[0, 0, 0], [1, 0, 1]], bool)  # the first query sees nothing
LABELS = mf.tensor([2, -100, 0])


def with_weights(layer):
    """The layer as a function of its input and its parameters."""
    names = [name for name, _ in layer.named_parameters()]

    def function(x, *weights):
        vars(layer).update(zip(names, weights, strict=True))
        return layer(x)

    return function


def pooled(bags):
    layer = with_weights(nn.EmbeddingBag(1, 1))
    return lambda table: layer(bags, np.sin(table))


def seeded(function):
    def again(*args):
        mf.manual_seed(3)
        return function(*args)

    return again


attention = F.scaled_dot_product_attention
CASES = {
    "Linear": (with_weights(nn.Linear(3, 2)), (4, 3), (2, 3), (2,)),
    "Linear, one row": (with_weights(nn.Linear(3, 2)), (3,), (2, 3), (2,)),
    "Linear, batches": (with_weights(nn.Linear(3, 2)), (2, 2, 3), (2, 3), (2,)),
    "Conv1d": (with_weights(nn.Conv1d(2, 3, 2)), (2, 2, 4), (3, 2, 2), (3,)),
    "conv1d, options": (lambda x, w: F.conv1d(x, w, None, 2, 3, 2, 2) ** 2, (2, 4, 6), (6, 2, 3)),
    "conv1d, one row": (lambda x, w: F.conv1d(x, w, padding="same"), (2, 5), (1, 2, 4)),
    "LayerNorm": (with_weights(nn.LayerNorm(4)), (2, 4), (4,), (4,)),
    "LayerNorm, one row": (nn.LayerNorm(3, 0.5, False), (3,)),
    "LayerNorm, two axes": (with_weights(nn.LayerNorm((2, 2), bias=False)), (3, 2, 2), (2, 2)),
    "EmbeddingBag": (pooled([[2, 0, 2], [], [1]]), (3, 2)),
    "EmbeddingBag, odd width": (pooled([[2, 0, 2], [1]]), (4, 3)),
    "EmbeddingBag, long bags": (pooled([np.arange(4000) % 3, [], [1]]), (3, 2)),
    "ReLU, squared": (lambda x: F.relu(x) ** 2, (2, 3)),
    "Dropout": (seeded(nn.Dropout().train()), (2, 3)),
    **{
        f"{layer.name}{shape}": (layer, shape)
        for layer in (nn.ReLU(), nn.GELU(), nn.SiLU(), nn.Tanh(), nn.Sigmoid())
        for shape in [(), (2, 3)]
    },
    "GELU, tanh": (nn.GELU("tanh"), (2, 3)),
    "softmax": (F.softmax, (2, 3)),
    "softmax, first axis": (lambda x: F.softmax(x, 0), (3, 2, 2)),
    "log_softmax": (F.log_softmax, (2, 3)),
    "log_softmax, first axis": (lambda x: F.log_softmax(x, 0), (3, 2, 2)),
    "cross_entropy": (lambda x: F.cross_entropy(x, [2, 0]), (2, 3)),
    "cross_entropy, ignored": (lambda x: F.cross_entropy(x, LABELS, label_smoothing=0.2), (3, 4)),
    "cross_entropy, sum": (lambda x: F.cross_entropy(x, LABELS, reduction="sum") ** 2, (3, 4)),
    "cross_entropy, one row": (lambda x: F.cross_entropy(x, 1), (3,)),
    "cross_entropy, options": (
        lambda x, w: F.cross_entropy(x, LABELS, F.sigmoid(w), label_smoothing=0.2),
        (3, 4),
        (4,),
    ),
    "cross_entropy, soft": (lambda x, y: F.cross_entropy(x, F.softmax(y)), (2, 3), (2, 3)),
    "binary_cross_entropy": (
        lambda x, y, w, p: F.binary_cross_entropy_with_logits(x, F.sigmoid(y), w, pos_weight=p),
        *[(2, 3), (2, 3), (2, 1), (3,)],
    ),
    "mse_loss": (lambda x, y, w: F.mse_loss(x, y, weight=F.sigmoid(w)), (3,), (3,), (3,)),
    "attention": (attention, (2, 2, 4), (3, 4), (2, 3, 2), (2, 3)),
    "attention, masked": (lambda *qkv: attention(*qkv, MASK), (2, 4), (3, 4), (3, 2)),
    "attention, causal": (seeded(lambda x: attention(x, x, x, None, 0.3, True)), (3, 2)),
}


@pytest.fixture(params=CASES)
def case(request):
    function, *shapes = CASES[request.param]
    rng = np.random.default_rng(0)
    return function, lambda dtype="f8": tuple(rng.normal(size=s).astype(dtype) for s in shapes)


def difference(function, point, direction, step=1e-6):
    ahead, behind = (
        np.asarray(function(*(x + h * d for x, d in zip(point, direction, strict=True))))
        for h in (step, -step)
    )
    return (ahead - behind) / (2 * step)


def pulled_along(function, seed, direction):
    """The derivative of `sum(seed * function)` in a direction, by reverse mode."""

    def derivative(*point):
        grads = mf.vjp(function, *point)[1](seed)
        return sum((grad * d).sum() for grad, d in zip(grads, direction, strict=True))

    return derivative


def pushed_along(function, direction):
    return lambda *point: mf.jvp(function, point, direction)[1]


def check_rules(function, point, direction):
    output, tangent = mf.jvp(function, point, direction)
    np.testing.assert_allclose(tangent, difference(function, point, direction), 1e-6, 1e-8)
    seed = np.random.default_rng(1).normal(size=np.shape(output))
    pulled = pulled_along(function, seed, direction)
    np.testing.assert_allclose(pulled(*point), np.sum(seed * tangent), 1e-11, 1e-13)
    return pulled


def test_both_rules_agree_with_each_other_and_with_differences(case):
    function, draw = case
    pulled = check_rules(function, draw(), draw())
    check_rules(pulled, draw(), draw())
    check_rules(pushed_along(function, draw()), draw(), draw())


def test_float32_stays_float32(case):
    function, draw = case
    output, pull = mf.vjp(function, *draw("f4"))
    results = (*mf.jvp(function, draw("f4"), draw("f4")), *pull(np.ones_like(output)))
    assert {result.dtype.name for result in results} == {"float32"}


def test_a_lazy_tape_computes_nothing_and_then_the_same(case):
    function, draw = case
    point = [mf.tensor(x, requires_grad=True) for x in draw("f4")]
    found = []
    for lazy in (False, True):
        with mf.Tape(grad=True, lazy=lazy) as tape:
            first = point[0] * 1
            output = function(first, *point[1:])
            assert ("pending" in repr(first)) == lazy
            layout = (output.shape, output.dtype)
        assert layout == (output.value().shape, output.value().dtype)
        grads = tape.gradient(output, point, np.ones(output.shape))
        found.append([result.tolist() for result in (output, *grads)])
    assert found[0] == found[1]


def test_tracing_needs_no_values(case):
    function, draw = case
    point = draw()
    graph = RecordedGraph.from_function(function, *draw())
    np.testing.assert_array_equal(graph(*point)[0], function(*point))
