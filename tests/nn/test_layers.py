import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, OutOfRangeError, ShapeError, UsageError
from msgflux.nn import functional as F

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
    layer, x = nn.Dropout(0.75).train(), mf.tensor(np.ones(4000, np.float32), requires_grad=True)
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
    assert not nn.Dropout(1).train()(x).value().any()


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: nn.Linear(0, 1), "in_features"),
        (lambda: nn.Dropout(1.5), "p must"),
        (lambda: nn.LayerNorm(()), "normalized_shape"),
        (lambda: nn.LayerNorm(2.5), "normalized_shape"),
        (lambda: nn.LayerNorm(2, eps=-1), "eps"),
        (lambda: attend(dropout_p=2), "dropout_p"),
        (lambda: nn.EmbeddingBag(1, 1, mode="avg"), "mode"),
        (lambda: nn.Embedding(2, 1, padding_idx=2), "padding_idx"),
        (lambda: mf.manual_seed(-1), "seed"),
    ],
)
def test_bad_arguments_are_refused_by_name(make, name):
    with pytest.raises(ArgumentError, match=name):
        make()


@pytest.mark.parametrize(
    ("layer", "values", "slopes"),
    [
        (nn.ReLU(), [0, 0, 0, 1e4, np.inf], [0, 0, 0, 1, 1]),
        (nn.SiLU(), [0, 0, 0, 1e4, np.inf], [0, 0, 0.5, 1, 1]),
        (nn.Tanh(), [-1, -1, 0, 1, 1], [0, 0, 1, 0, 0]),
        (nn.Sigmoid(), [0, 0, 0.5, 1, 1], [0, 0, 0.25, 0, 0]),
    ],
)
def test_activations_at_zero_and_at_the_extremes(layer, values, slopes):
    x = np.array([-np.inf, -1e4, 0, 1e4, np.inf], np.float32)
    output, tangent = mf.jvp(layer, (x,), (np.ones_like(x),))
    assert output.tolist() == values
    assert tangent.tolist() == mf.grad(lambda x: layer(x).sum())(x).tolist() == slopes
    assert np.isnan(layer(np.nan).item())
    assert not layer.blocking


def test_relu_stops_an_infinite_gradient():
    x = mf.tensor([-1.0, 1.0], requires_grad=True)
    with mf.Tape(grad=True):
        F.relu(x).backward([np.inf, 2])
    assert x.grad.tolist() == [0, 2]


def test_softmax_at_the_extremes():
    x = np.array([[3e38, -3e38], [-np.inf, 0], [1e4, 1e4]], np.float32)
    assert F.softmax(x).tolist() == [[1, 0], [0, 1], [0.5, 0.5]]
    assert F.log_softmax(x.T, axis=0)[:, :2].tolist() == [[0, -np.inf], [-np.inf, 0]]
    assert np.isnan(F.softmax([-np.inf, -np.inf]).value()).all()
    assert F.softmax(np.ones((2, 0))).shape == F.log_softmax(np.ones((2, 0))).shape == (2, 0)


@pytest.mark.parametrize(("dtype", "size"), [("f2", 1e3), ("f4", 1e30), ("f8", 1e200)])
def test_layer_norm_takes_values_whose_squares_overflow(dtype, size):
    layer, x = nn.LayerNorm(4, dtype=dtype), np.array([[-1, 1, -1, 1], [1, 1, 1, 1]], dtype) * size
    np.testing.assert_allclose(layer(x), [[-1, 1, -1, 1], [0, 0, 0, 0]], rtol=1e-3)
    grad = mf.grad(lambda x: layer(x)[0])(x[0])
    np.testing.assert_allclose(grad * size, [0.5, 0, -0.5, 0], atol=1e-2)


def test_layer_norm_over_several_axes():
    layer = nn.LayerNorm((2, 2), eps=0, bias=False)
    assert list(layer.state_dict()) == ["weight"]
    assert layer([[[0, 0], [4, 4]]]).tolist() == [[[-1, -1], [1, 1]]]
    assert layer(np.ones((0, 2, 2))).shape == (0, 2, 2)
    with pytest.raises(ShapeError, match=r"\(2, 2\).*\(2, 1\) in LayerNorm"):
        layer(np.ones((2, 1)))


def attend(**options):
    """With equal scores, each query gets the mean of the values that it may see."""
    ones = np.ones((3, 2))
    return F.scaled_dot_product_attention(ones, ones, [[2.0], [4.0], [9.0]], **options)[:, 0]


def test_attention_masks():
    mask = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1]], bool)
    assert attend().tolist() == pytest.approx([5, 5, 5])
    assert attend(is_causal=True).tolist() == pytest.approx([2, 3, 5])
    for form in (mask, np.where(mask, 0, -np.inf)):
        assert attend(attn_mask=form).tolist() == [0, 6.5, 5.5]
        assert attend(attn_mask=form, is_causal=True).tolist() == [0, 4, 5.5]


def test_attention_drops_weights_and_scales_the_rest():
    zeros = np.zeros((50, 1))
    weights = F.scaled_dot_product_attention(zeros, zeros, np.eye(50), dropout_p=0.75).value()
    assert set(weights.ravel()) == {0, 4 / 50}
    assert (weights == 0).mean() == pytest.approx(0.75, abs=0.05)


def test_attention_explains_what_does_not_fit():
    with pytest.raises(ShapeError, match=r"attn_mask has shape \(2, 3, 3\).*\(3, 3\)"):
        attend(attn_mask=np.ones((2, 3, 3), bool))
    with pytest.raises(UsageError, match="mask != 0"):
        attend(attn_mask=[1, 0, 1])
    for shapes in [
        ((2,), (3, 2), (3, 1)),
        ((1, 2), (3, 4), (3, 1)),
        ((1, 2), (3, 2), (4, 1)),
        ((2, 1, 2), (3, 3, 2), (3, 1)),
    ]:
        with pytest.raises(ShapeError, match="Attention cannot take a query of shape"):
            F.scaled_dot_product_attention(*map(np.ones, shapes))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.longdouble])
def test_relu_stops_even_an_infinite_gradient(dtype):
    _, pull = mf.vjp(nn.ReLU(), np.array([-1, 0, -0.0, 2, 3, np.nan], dtype))
    (grad,) = pull(np.array([np.inf, np.nan, 1, -np.inf, -2, 5], dtype))
    assert grad.tolist() == [0, 0, 0, -np.inf, -2, 5]


@pytest.mark.parametrize("width", [7, 8])
@pytest.mark.parametrize(("bags", "length"), [(5, 3000), (3000, 5)])
def test_many_or_long_bags_are_a_product_with_their_counts(width, bags, length):
    rng, layer = np.random.default_rng(0), nn.EmbeddingBag(50, width, mode="sum", dtype=float)
    indices, seed = rng.integers(50, size=(bags, length)), rng.normal(size=(bags, width))
    counts = np.array([np.bincount(bag, minlength=50) for bag in indices])
    with mf.Tape(grad=True):
        pooled = layer(indices)
    pooled.backward(seed)
    np.testing.assert_allclose(pooled.value(), counts @ layer.weight.value(), atol=1e-9)
    np.testing.assert_allclose(layer.weight.grad, counts.T @ seed, atol=1e-9)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("wrap", [lambda f: f, mf.compile], ids=["eager", "compiled"])
def test_relu_treats_a_large_input_as_it_does_a_small_one(order, wrap):
    row = np.array([-np.inf, -1, 0, 2, np.inf, np.nan], np.float32)
    x = mf.tensor(np.array(np.tile(row, (500, 1)), order=order), requires_grad=True)
    with mf.Tape(grad=True):
        y = wrap(nn.ReLU())(x)
    y.backward(np.full(x.shape, np.inf))
    assert y.dtype == x.grad.dtype == np.float32
    np.testing.assert_array_equal(y.value(), [[0, 0, 0, 2, np.inf, np.nan]] * 500)
    np.testing.assert_array_equal(x.grad, [[0, 0, 0, np.inf, np.inf, np.inf]] * 500)


@pytest.mark.parametrize("rows", [0, 1, 2, 64, 65, 4097])
@pytest.mark.parametrize("wrap", [lambda f: f, mf.compile], ids=["eager", "compiled"])
def test_a_large_linear_layer_is_the_same_product_for_any_number_of_rows(rows, wrap):
    layer = nn.Linear(257, 256, dtype=np.float64)
    rng = np.random.default_rng(0)
    x, seed = rng.normal(size=(rows, 257)), rng.normal(size=(rows, 256))
    with mf.Tape(grad=True):
        y = wrap(layer)(x)
    y.backward(seed)
    expected = x @ layer.weight.value().T + layer.bias.value()
    np.testing.assert_allclose(y.value(), expected, atol=1e-9)
    np.testing.assert_allclose(layer.weight.grad, seed.T @ x, atol=1e-9)
    np.testing.assert_allclose(layer.bias.grad, seed.sum(0), atol=1e-9)
    assert y.value().flags.c_contiguous


@pytest.mark.parametrize("width", [1, 10])
@pytest.mark.parametrize("wrap", [lambda f: f, mf.compile], ids=["eager", "compiled"])
def test_a_gradient_is_the_same_to_the_last_bit_inside_and_outside_its_tape(width, wrap):
    rng, layer = np.random.default_rng(0), nn.Linear(3, width)
    run = wrap(layer)
    for _ in range(20):
        x, seed = rng.normal(size=(40, 3)).astype(np.float32), rng.normal(size=(40, width))
        with mf.Tape(grad=True) as tape:
            y = run(x)
            inside = tape.gradient(y, layer.parameters(), seed)
        outside = tape.gradient(y, layer.parameters(), seed)
        assert [grad.tolist() for grad in inside] == [grad.tolist() for grad in outside]


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
def test_dim_is_another_name_for_axis(function):
    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(function(x, dim=0), function(x, axis=0))
    for axis in (0, -1):
        with pytest.raises(ArgumentError, match="axis and dim are two names"):
            function(x, axis, dim=axis)
