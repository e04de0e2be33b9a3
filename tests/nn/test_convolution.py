"""Conv1d's parameters, refusals and memory. Other files check its values and derivatives."""

import tracemalloc

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, ShapeError
from msgflux.nn import functional as F

X, WEIGHT = np.ones((2, 4, 5)), np.ones((6, 4, 3))


def test_filters_are_not_flipped():
    assert F.conv1d([[1, 2, 4]], [[[1, 10]]], [100], padding="same").tolist() == [[121, 142, 104]]


def test_parameters_have_pytorchs_names_shapes_and_range():
    layer = nn.Conv1d(10, 400, 5, groups=2)
    state = layer.state_dict()
    assert {key: value.shape for key, value in state.items()} == {
        "weight": (400, 5, 5),
        "bias": (400,),
    }
    assert all(0.18 < abs(value).max() <= np.float32(0.2) for value in state.values())
    assert layer([[0.0] * 5] * 10).dtype == np.float32
    assert "10, 400, kernel_size=(5,)" in repr(layer)


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda: nn.Conv1d(3, 4, 2, groups=2), ArgumentError, "must divide both"),
        (lambda: nn.Conv1d(3, 4, (2, 2)), ArgumentError, "kernel_size must be a whole number"),
        (lambda: nn.Conv1d(3, 4, 2, 2, "same"), ArgumentError, "needs a stride of 1"),
        (lambda: nn.Conv1d(3, 4, 2, padding="full"), ArgumentError, "'same', 'valid'"),
        (lambda: nn.Conv1d(3, 4, 2, padding_mode="reflect"), ArgumentError, r"np\.pad"),
        (lambda: F.conv1d(X, WEIGHT, padding=-1), ArgumentError, "padding must be"),
        (lambda: F.conv1d(X.mT, WEIGHT), ShapeError, r"\(batch, in_channels, length\)"),
        (lambda: F.conv1d(X, WEIGHT[:, :1], groups=4), ShapeError, "groups divides"),
        (lambda: F.conv1d(X, WEIGHT, dilation=3), ShapeError, "spans 7 into a padded length of 5"),
        (lambda: F.conv1d(X, WEIGHT, [1.0]), ShapeError, "there are 6 filters"),
    ],
)
def test_mistakes_name_the_cause(attempt, error, words):
    with pytest.raises(error, match=words):
        attempt()


def test_neither_pass_holds_all_the_windows():
    x, weight = np.ones((1, 200_000), "f4"), np.ones((1, 1, 200), "f4")
    tracemalloc.start()
    try:
        mf.vjp(F.conv1d, x, weight)[1](np.ones((1, 199_801), "f4"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes * weight.size / 3
