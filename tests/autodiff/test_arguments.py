"""The arguments of NumPy's functions and of derivatives: which are taken, and which refused."""

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, GradientError, ShapeError, UnsupportedError, UsageError

T = mf.tensor([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    ("attempt", "error", "told"),
    [
        (lambda: np.block([T, (T,)]), ArgumentError, "in lists"),
        (lambda: np.vsplit(T, 1), ShapeError, "Use np.split"),
        (lambda: np.where(T > 0, T), ArgumentError, "two values"),
        (lambda: np.matmul(T, 2.0), ShapeError, "at least one axis"),
        (lambda: np.linalg.cross(T[:2], T[:2]), ShapeError, "length 3"),
        (lambda: np.einsum("...", T.reshape(3, *[1] * 52)), UnsupportedError, "52 different axes"),
        (lambda: T.at[:2].set(T), ShapeError, r"\(3,\) do not fit a selection of \(2,\)"),
        (lambda: np.concatenate([T, np.array([1j])]), UnsupportedError, "complex"),
        (lambda: mf.jvp(lambda d: d["a"], ({"a": 1.0},), ({"b": 1.0},)), ShapeError, r"\['a'\]"),
        (lambda: mf.manual_seed(-1), ArgumentError, "from 0 up"),
        (lambda: mf.tensor(["a"]), UnsupportedError, "Convert it to numbers"),
        (lambda: mf.tensor(np.ma.masked_array([1.0])), UnsupportedError, "no mask"),
        (lambda: mf.Tape().gradient(1.0, T), GradientError, "start from a tensor, not float"),
        (lambda: mf.no_grad()(lambda: (yield)), UsageError, "around the loop"),
        (lambda: T.item(), ShapeError, "Use tolist"),
        (lambda: len(T[0]), UsageError, "no length"),
        (lambda: range(T[0]), UsageError, "one integer"),
        (lambda: setattr(T, "grad", [1, 2, 3]), GradientError, "requires_grad=True"),
        (lambda: setattr(nn.Parameter(T), "grad", [1]), ShapeError, "does not fit"),
    ],
)
def test_what_is_refused(attempt, error, told):
    with pytest.raises(error, match=told):
        attempt()


@pytest.mark.parametrize(
    ("f", "value"),
    [
        (lambda x: np.clip(x, None, None), [1.5, -2.0]),
        (lambda x: np.diff(x, 0), [1.5, -2.0]),
        (np.nan_to_num, [1, 2]),
        (lambda x: np.split(x, (x * 0 + 1)[:1])[1], [5, 6, 7]),
        (np.var, np.tile(np.float16([0, 1]), 2)),
    ],
)
def test_an_edge_gives_what_numpy_gives(f, value):
    np.testing.assert_array_equal(f(mf.tensor(value)).value(), f(np.array(value)), strict=True)


def test_an_array_may_change_after_it_was_joined():
    array = np.ones(3)
    with mf.Tape(lazy=True):
        joined = np.stack([T, array])
        array[:] = 0
        assert joined.tolist() == [[1, 2, 3], [1, 1, 1]]


def test_spare_leading_axes_of_assigned_values_are_dropped():
    assert T.at[:2].set([[[8, 9]]]).tolist() == [8, 9, 3]


def test_tangents_are_matched_by_key():
    primals, tangents = {"a": 2.0, "b": 5.0}, {"b": 0.0, "a": 1.0}
    assert mf.jvp(lambda d: d["a"] * d["b"], (primals,), (tangents,)) == (10, 5)


def test_a_tensor_converts_and_formats_as_its_value_does():
    assert (float(T[1]), int(T[2]), f"{T[0]:.2f}", 2 in T, 4 in T) == (2.0, 3, "1.00", True, False)


def test_none_is_an_empty_nest():
    assert mf.jvp(lambda x, _: 2 * x, (1.0, None), (3.0, None)) == (2, 6)


def test_a_checkpoint_passes_on_what_is_no_tensor():
    weight = nn.Parameter([2.0])
    with mf.Tape(grad=True) as tape:
        assert mf.checkpoint(lambda x: x.shape)(weight) == (1,)
        square, note = mf.checkpoint(lambda x: (x * x, "note"))(weight)
    assert (note, tape.gradient(square, weight).tolist()) == ("note", [4])


def test_a_result_computed_outside_any_tape_is_refused():
    outside = nn.Parameter(2.0) * 3
    with pytest.raises(GradientError, match="The function's result was computed"):
        mf.grad(lambda x: outside)(1.0)


@pytest.mark.parametrize("length", [3, 2000])
def test_bags_of_any_length_sum_their_rows(length):
    layer = nn.EmbeddingBag(5, 4, mode="sum")
    bags = list(np.random.default_rng(0).integers(5, size=(2, length)))
    with mf.Tape(grad=True) as tape:
        sums = layer(bags)
        total = sums.sum()
    rows = layer.weight.value().astype(float)
    np.testing.assert_allclose(sums.value(), [rows[bag].sum(0) for bag in bags], atol=0.05)
    counts = np.bincount(np.concatenate(bags), minlength=5)
    assert tape.gradient(total, layer.weight).tolist() == [[n] * 4 for n in counts]
