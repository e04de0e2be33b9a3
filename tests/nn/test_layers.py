import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, OutOfRangeError, ShapeError, UsageError

TABLE = np.array([[1, 8], [2, 4], [6, 0]], np.float32)


def with_table(layer):
    layer.weight.assign(TABLE)
    return layer


def run(layer, *args, **kwargs):
    """The output, and the gradient of its sum for the first column of the weight."""
    with mf.Tape(grad=True) as tape:
        output = layer(*args, **kwargs)
    grad = tape.gradient(output, layer.weight, np.ones(output.shape))
    assert output.dtype == grad.dtype == np.float32
    return output.tolist(), grad[:, 0].tolist()


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shape", [(2,), (4, 2), (2, 2, 2)])
def test_linear(shape, bias):
    layer, x = with_table(nn.Linear(2, 3, bias)), np.ones(shape, np.float32)
    output, grad = run(layer, x)
    np.testing.assert_array_equal(output, x @ TABLE.T + (layer.bias.value() if bias else 0))
    assert grad == [x.size / 2] * 3


def test_a_wrong_width_names_the_path_and_both_shapes():
    with mf.Tape(), pytest.raises(ShapeError, match=r"\(3, 2\).*\(1, 5\) in Linear at '0'"):
        nn.Sequential(nn.Linear(2, 3))(np.ones((1, 5)))


def test_embedding():
    assert run(with_table(nn.Embedding(3, 2)), [0, 0, 2]) == ([[1, 8], [1, 8], [6, 0]], [2, 0, 1])


def test_the_padding_row_is_zero_and_stays_so():
    assert run(nn.Embedding(3, 2, padding_idx=-1), [2]) == ([[0, 0]], [0, 0, 0])


@pytest.mark.parametrize("layer", [nn.Embedding(3, 2), nn.EmbeddingBag(3, 2)])
def test_bad_indices_are_refused(layer):
    for index in (-1, 3):
        with pytest.raises(OutOfRangeError, match=f"index {index} is outside the range 0 to 2"):
            layer([[index]])
    with pytest.raises(UsageError, match="integer"):
        layer([[0.5]])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("sum", ([[3, 12], [0, 0], [6, 0]], [1, 1, 1])),
        ("mean", ([[1.5, 6], [0, 0], [6, 0]], [0.5, 0.5, 1])),
        ("max", ([[2, 8], [0, 0], [6, 0]], [0, 1, 1])),
    ],
)
def test_embedding_bag_takes_lists_and_offsets(mode, expected):
    layer = with_table(nn.EmbeddingBag(3, 2, mode=mode))
    assert run(layer, [[0, 1], [], np.array([2])]) == expected
    assert run(layer, [0, 1, 2], [0, 2, 2]) == expected
    assert layer([]).shape == (0, 2)


def test_embedding_bag_with_padding_and_weights():
    padded = with_table(nn.EmbeddingBag(3, 2, padding_idx=0))
    assert run(padded, np.array([[1, 0], [0, 0]])) == ([[2, 4], [0, 0]], [0, 1, 0])
    summed = with_table(nn.EmbeddingBag(3, 2, mode="sum"))
    assert run(summed, [[0, 1]], per_sample_weights=[[2, 3]]) == ([[8, 28]], [2, 3, 0])


def test_embedding_bag_explains_bad_bags():
    layer = nn.EmbeddingBag(3, 2)
    with pytest.raises(ShapeError, match=r"\[indices\]"):
        layer([0, 1])
    with pytest.raises(ArgumentError, match="rise from 0"):
        layer([0, 1], [1, 0])
    with pytest.raises(ArgumentError, match="mode='sum'"):
        layer([[0]], per_sample_weights=[[1]])


def test_dropout_is_seeded_scaled_and_off_in_eval():
    layer, x = nn.Dropout(0.75), mf.tensor(np.ones(4000, np.float32), requires_grad=True)
    mf.manual_seed(1)
    with mf.Tape(grad=True):
        first = layer(x)
        first.sum().backward()
    assert set(first.tolist()) == {0, 4}
    assert first.value().mean() == pytest.approx(1, abs=0.1)
    assert x.grad.tolist() == first.tolist() != layer(x).tolist()
    mf.manual_seed(1)
    assert layer(x).tolist() == first.tolist()
    assert layer.eval()(x) is x
    assert not nn.Dropout(1)(x).value().any()


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: nn.Linear(0, 1), "in_features"),
        (lambda: nn.Dropout(1.5), "p must"),
        (lambda: nn.EmbeddingBag(1, 1, mode="avg"), "mode"),
        (lambda: nn.Embedding(2, 1, padding_idx=2), "padding_idx"),
        (lambda: mf.manual_seed(-1), "seed"),
    ],
)
def test_bad_arguments_are_refused_by_name(make, name):
    with pytest.raises(ArgumentError, match=name):
        make()
