"""Layers, losses, optimizers and checkpoints, held to PyTorch's in float64."""

import importlib
from importlib.util import find_spec

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import StateError
from msgflux.nn import functional as F
from tests.support import require

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)


@pytest.fixture
def torch():
    require(find_spec("torch"), "PyTorch is not installed")
    module = importlib.import_module("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def files(torch):
    return importlib.import_module("safetensors.torch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def x(*shape):
    return rng.normal(size=shape)


def share(*shape):
    return rng.uniform(size=shape)


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=1e-9, atol=1e-12, strict=True)


def compare(torch, ours, theirs, args, kwargs):
    """The value, and the gradient of every positional array of floats."""

    def converted(make):
        inputs = [make(a, requires_grad=a.dtype.kind == "f") for a in args]
        return inputs, {k: make(v) if isinstance(v, np.ndarray) else v for k, v in kwargs.items()}

    (inputs, options), (their_inputs, their_options) = map(converted, (mf.tensor, torch.tensor))
    with mf.Tape(grad=True):
        output = ours(*inputs, **options)
    expected, seed = theirs(*their_inputs, **their_options), np.asarray(x(*output.shape))
    output.backward(seed)
    expected.backward(torch.tensor(seed))
    close(output.value(), expected)
    for mine, other in zip(inputs, their_inputs, strict=True):
        if mine.requires_grad:
            close(mine.grad, other.grad)


BAGS = np.array([[1, 0, 4], [2, 2, 3]])
WIDE = np.array([-800, -30, -1, 0, 0.5, 30, 800])
LAYERS = [
    *[("Linear", (3, 2, bias), {}, [x(*s, 3)]) for bias in (True, False) for s in [(), (2, 4)]],
    *[("Embedding", (5, 2, padding), {}, [BAGS]) for padding in (None, 2)],
    *[("EmbeddingBag", (5, 2), {"mode": mode}, [BAGS]) for mode in ("mean", "sum", "max")],
    ("EmbeddingBag", (5, 2), {"padding_idx": 2}, [BAGS.ravel(), np.array([0, 0, 4])]),
    ("EmbeddingBag", (5, 2), {"mode": "sum"}, [BAGS.ravel(), np.array([0, 4]), x(6)]),
    ("Conv1d", (2, 3, 2), {}, [x(2, 2, 5)]),
    ("Conv1d", (2, 3, (3,), (2,), (4,)), {"bias": False}, [x(2, 6)]),
    ("Conv1d", (4, 6, 3, 3, 1, 2, 2), {}, [x(3, 4, 12)]),
    ("Conv1d", (3, 6, 3), {"padding": "same", "dilation": 2, "groups": 3}, [x(2, 3, 4)]),
    ("Conv1d", (2, 2, 4), {"padding": "valid"}, [x(1, 2, 4)]),
    ("Conv1d", (2, 2, 2), {}, [x(0, 2, 4)]),
    ("Conv1d", (8, 2, 64), {"stride": 2}, [x(2, 8, 9000)]),  # more than one block of windows
    ("LayerNorm", (4,), {}, [x(2, 3, 4)]),
    ("LayerNorm", (4,), {}, [np.ones(4)]),
    ("LayerNorm", ((3, 4), 0.1), {"bias": False}, [x(2, 3, 4)]),
    ("LayerNorm", (4,), {"elementwise_affine": False}, [x(2, 4)]),
    *[("Dropout", (p,), {}, [x(3)]) for p in (0, 1)],
    *[(name, (), {}, [WIDE]) for name in ("ReLU", "SiLU", "Tanh", "Sigmoid")],
    *[("GELU", (form,), {}, [x(9, 7) + WIDE]) for form in ("none", "tanh")],
]


@pytest.mark.parametrize(("name", "settings", "options", "inputs"), LAYERS)
def test_layer(torch, files, path, name, settings, options, inputs):
    theirs = getattr(torch.nn, name)(*settings, **options).double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours = getattr(nn, name)(*settings, **options, **{"dtype": "f8"} if theirs.state_dict() else {})
    files.save_file(theirs.state_dict(), path)
    ours.load(path)
    compare(torch, ours, theirs, inputs, {})
    for key, parameter in ours.named_parameters():
        close(parameter.grad, theirs.get_parameter(key).grad)


LABELS = np.array([2, 0, -100, 2])
LOSSES = [
    *[
        ("cross_entropy", inputs, {"weight": weight, "label_smoothing": smoothing})
        for inputs in [
            [x(4, 3), LABELS],
            [x(3), np.array(1)],
            [x(2, 3, 2), LABELS.reshape(2, 2)],
            [x(4, 3), share(4, 3)],
            [x(2, 3, 2), share(2, 3, 2)],
        ]
        for weight in (None, share(3))
        for smoothing in (0, 0.2, 1)
    ],
    ("cross_entropy", [x(4, 3), LABELS.clip(0)], {"ignore_index": 0}),
    ("cross_entropy", [x(1, 3), np.array([-100])], {}),
    ("binary_cross_entropy_with_logits", [WIDE, share(7)], {}),
    *[
        ("binary_cross_entropy_with_logits", [x(2, 3), share(2, 3)], options)
        for options in [{"weight": share(2, 1)}, {"weight": share(3), "pos_weight": share(3)}]
    ],
    *[("mse_loss", [x(2, 3), x(2, 3)], {"weight": weight}) for weight in (None, share(2, 3))],
]
MASK = np.array([[0, 0, 0, 0], [1, 0, 1, 1], [0, 1, 0, 0]], bool)
QKV = [x(2, 2, 3, 5), x(2, 2, 4, 5), x(2, 2, 4, 6)]
FUNCTIONS = [
    *[(n, i, {**o, "reduction": r}) for n, i, o in LOSSES for r in ("mean", "sum", "none")],
    *[(name, [WIDE], {}) for name in ("relu", "silu", "tanh", "sigmoid")],
    *[
        ("scaled_dot_product_attention", inputs, options)
        for inputs, options in [
            (QKV, {}),
            (QKV, {"is_causal": True, "scale": 0.3}),
            (QKV, {"dropout_p": 1.0}),
            ([*QKV, MASK], {}),
            ([*QKV, np.where(MASK, x(2, 1, 3, 4), -np.inf)], {}),
            ([x(2, 5, 3), x(1, 4, 3), x(1, 4, 2)], {"is_causal": True}),
        ]
    ],
]


@pytest.mark.parametrize(("name", "inputs", "options"), FUNCTIONS)
def test_function(torch, name, inputs, options):
    compare(torch, getattr(F, name), getattr(torch.nn.functional, name), inputs, options)


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
def test_an_odd_amount_of_padding_has_its_larger_half_at_the_end(torch):
    inputs = [x(2, 2, 6), x(3, 2, 4), x(3)]
    compare(torch, F.conv1d, torch.nn.functional.conv1d, inputs, {"padding": "same"})


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(torch, name, axis):
    ours, theirs = getattr(F, name), getattr(torch, name)
    compare(torch, lambda a: ours(a, axis), lambda a: theirs(a, axis), [x(7, 7) + WIDE], {})
    compare(torch, ours, theirs, [x(2, 3)], {"dim": axis})


def network(nn, **dtype):
    return nn.Sequential(
        nn.Linear(5, 8, **dtype),
        nn.LayerNorm(8, **dtype),
        nn.SiLU(),
        nn.Linear(8, 8, **dtype),
        nn.ReLU(),
        nn.Linear(8, 3, **dtype),
    )


@pytest.mark.parametrize("clip", [None, (0.2, 2), (0.5, 1), (0.05, np.inf)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "weight_decay": 0.01}),
        ("SGD", {"lr": 0.05, "momentum": 0.9}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.01}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
        ("Adam", {}),
        ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-4, "weight_decay": 0.1}),
        ("Adam", {"lr": 0.01, "betas": (0.9, 0.8), "amsgrad": True}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.01, "betas": (0.9, 0.8), "weight_decay": 0.3, "amsgrad": True}),
    ],
)
def test_fifty_training_steps(torch, files, path, name, options, clip):
    ours, theirs = network(nn, dtype="f8"), network(torch.nn, dtype=torch.float64)
    files.save_file(theirs.state_dict(), path)
    ours.load(path)
    optimizer = getattr(mf.optim, name)(ours.parameters(), **options)
    their_optimizer = getattr(torch.optim, name)(theirs.parameters(), **options)
    batches = np.random.default_rng(1).normal(size=(50, 16, 5))
    for step, inputs in enumerate(batches):
        labels = inputs[:, :3].argmax(axis=1)
        optimizer.zero_grad()
        their_optimizer.zero_grad()
        with mf.Tape(grad=True):
            F.cross_entropy(ours(inputs), labels).backward()
        logits = theirs(torch.tensor(inputs))
        torch.nn.functional.cross_entropy(logits, torch.tensor(labels)).backward()
        if clip:
            norm = mf.optim.clip_grad_norm_(ours.parameters(), *clip)
            close(norm, torch.nn.utils.clip_grad_norm_(theirs.parameters(), *clip))
        if step == 25:
            optimizer.lr /= 2
            their_optimizer.param_groups[0]["lr"] /= 2
        optimizer.step()
        their_optimizer.step()
    for key, value in ours.state_dict().items():
        close(value, theirs.state_dict()[key])


def tied(nn):
    model = nn.Sequential(nn.Embedding(4, 3), nn.Linear(3, 4))
    model[1].weight = model[0].weight
    return model


def assert_same_state(ours, theirs):
    expected = {key: value.tolist() for key, value in theirs.state_dict().items()}
    assert {key: value.tolist() for key, value in ours.state_dict().items()} == expected


def test_our_checkpoints_load_in_pytorch(torch, files, path):
    ours, theirs = tied(nn), tied(torch.nn)
    ours.register_buffer("labels", ("yes", "no"))
    ours.save(path)
    theirs.load_state_dict(files.load_file(path))
    del ours.labels
    assert_same_state(ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_its_checkpoints_load_here_though_they_leave_tied_names_out(torch, files, path, dtype):
    ours, theirs = tied(nn), tied(torch.nn).to(getattr(torch, dtype))
    files.save_model(theirs, path)
    ours.load(path)
    assert_same_state(ours, theirs)


def test_its_pickles_and_its_float8_are_refused(torch, files, path):
    for zipped in (True, False):
        torch.save({}, path, _use_new_zipfile_serialization=zipped)
        with pytest.raises(StateError, match=r"safetensors\.torch\.save_file"):
            nn.Module().load(path)
    files.save_file({"weight": torch.ones(1).to(torch.float8_e5m2)}, path)
    with pytest.raises(StateError, match="weight has the dtype F8_E5M2"):
        nn.Module().load(path)
