"""Children, parameters, buffers and state."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, NotFoundError, ShapeError, StateError, UsageError


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(np.ones(2, np.float32))
        self.layers = [nn.Linear(2, 2, bias=False)]
        self.heads = {"a": (nn.Linear(2, 1),)}
        self.register_buffer("prompt", "Be brief.")
        self.register_buffer("mean", np.zeros(2, np.float32))

    def forward(self, x):
        return self.heads["a"][0](self.layers[0](x * self.scale))


KEYS = ["scale", "prompt", "mean", "layers.0.weight", "heads.a.0.weight", "heads.a.0.bias"]


def names(pairs):
    return [name for name, _ in pairs]


def test_members_are_found_inside_containers():
    net = Net()
    assert names(net.named_modules()) == ["", "layers.0", "heads.a.0"]
    assert list(net.children()) == [net.layers[0], net.heads["a"][0]]
    assert names(net.named_parameters(recurse=False)) == ["scale"]
    assert names(net.named_buffers(prefix="net")) == ["net.prompt", "net.mean"]
    assert next(net.buffers()) == "Be brief."
    assert list(net.state_dict()) == KEYS


def test_modules_appended_to_a_plain_list_are_members():
    net = Net()
    with mf.Tape():
        net(np.ones(2))
    net.layers.append(nn.Linear(2, 2))
    assert any(parameter is net.layers[1].bias for parameter in net.parameters())
    assert "layers.1.bias" in net.state_dict()


def test_a_tied_parameter_is_one_parameter_under_two_state_keys():
    pair = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    pair[1].weight = pair[0].weight
    assert names(pair.named_parameters()) == ["0.weight"]
    assert list(pair.state_dict()) == ["0.weight", "1.weight"]
    with pytest.raises(StateError, match="tied"):
        pair.load_state_dict({"0.weight": np.zeros((2, 2)), "1.weight": np.ones((2, 2))})
    twin = copy.deepcopy(pair)
    assert twin[0].weight is twin[1].weight is not pair[0].weight


def test_cycles_are_harmless():
    net = Net()
    net.layers[0].owner = net
    net.layers.append(net.layers)
    assert len(list(net.modules())) == 3
    assert list(net.state_dict()) == KEYS
    assert "(owner): Net(...)" in repr(net)


def test_a_misspelt_name_inside_a_property_shows_as_that_name():
    class Sloppy(nn.Module):
        @property
        def width(self):
            return self.widht

    with pytest.raises(AttributeError, match="widht"):
        _ = Sloppy().width


def test_super_init_is_not_needed():
    @dataclasses.dataclass
    class Forgetful(nn.Module):
        layer: nn.Module

        def forward(self, x):
            return self.layer(x)

    module = Forgetful(nn.Linear(1, 1))
    module.register_buffer("count", 0)
    module.register_forward_hook(lambda *args: args[-1].shape)
    with mf.Tape() as tape:
        assert module.eval()([1.0]) == (1,)
    assert [entry.path for entry in tape.entries] == ["", "layer"]
    assert list(module.state_dict()) == ["count", "layer.weight", "layer.bias"]


def test_assigning_to_a_buffer_changes_the_state():
    net = Net()
    net.prompt = "Be kind."
    assert net.state_dict()["prompt"] == "Be kind."
    del net.prompt
    assert "prompt" not in net.state_dict()


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("a.b", 0, ArgumentError),
        ("scale", 0, ArgumentError),
        ("train", 0, ArgumentError),
        ("b", Net(), UsageError),
    ],
)
def test_a_bad_buffer_is_refused(name, value, error):
    with pytest.raises(error):
        Net().register_buffer(name, value)


def test_a_state_is_a_snapshot_that_loads_into_another_instance():
    first, second, x = Net(), Net(), np.ones(2)
    first.prompt = "Be kind."
    state, expected = first.state_dict(), first(x).value()
    first.mean += 1
    first.scale.assign([5, 5])
    second.load_state_dict(state)
    assert second(x).value() == expected
    assert (second.prompt, second.mean.tolist()) == ("Be kind.", [0, 0])


def test_a_bad_state_changes_nothing_and_every_fault_is_listed():
    net = Net()
    before, state = net.state_dict(), Net().state_dict()
    del state["scale"]
    state |= {"prompt": "new", "extra": 1, "mean": "text", "heads.a.0.bias": np.zeros(3)}
    with pytest.raises(StateError) as raised:
        net.load_state_dict(state)
    for fault in ["missing: scale", "unexpected: extra", "mismatched: mean", "bias has shape (3,)"]:
        assert fault in str(raised.value)
    np.testing.assert_equal(net.state_dict(), before)


def test_a_partial_state_loads_when_not_strict():
    net = Net()
    result = net.load_state_dict({"scale": [2.0, 3.0], "extra": 1}, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (KEYS[1:], ["extra"])
    assert (net.scale.tolist(), net.scale.dtype) == ([2, 3], np.float32)


def test_two_values_cannot_share_a_state_key():
    net = Net()
    net.heads = {1: nn.Linear(1, 1), "1": nn.Linear(1, 1)}
    with pytest.raises(StateError, match=r"heads\.1\.weight"):
        net.state_dict()


def test_get_submodule():
    net = Net()
    assert net.get_submodule("") is net
    assert net.get_submodule("heads.a.0") is net.heads["a"][0]
    with pytest.raises(NotFoundError, match=r"'layers\.0'"):
        net.get_submodule("layer")


def test_modes_and_gradients_reach_the_whole_tree():
    net = Net()
    assert [module.training for module in net.eval().modules()] == [False] * 3
    assert all(module.training for module in net.train().modules())
    net.layers[0].requires_grad_(False)
    with mf.Tape(grad=True):
        net(np.ones(2)).backward()
    assert [p.grad is not None for p in net.parameters()] == [True, False, True, True]
    net.zero_grad()
    assert all(p.grad is None for p in net.parameters())
    with pytest.raises(UsageError, match="bool"):
        net.train([1, 2])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_independent_and_has_its_own_paths(clone):
    net, x = Net(), np.ones(2)
    with mf.Tape():
        expected = net(x).value()
    twin = clone(net)
    net.scale.assign([0, 0])
    with mf.Tape(grad=True) as tape:
        output = twin(x)
    output.backward()
    assert output.value() == expected
    assert [entry.path for entry in tape.entries] == ["", "layers.0", "heads.a.0"]
    assert (net.scale.grad, twin.scale.grad.shape) == (None, (2,))


def test_repr_draws_the_tree():
    assert repr(nn.Sequential(nn.ModuleDict({"drop": nn.Dropout()}), abs)) == (
        "Sequential(\n  (0): ModuleDict(\n    (drop): Dropout(p=0.5)\n  )\n  (1): Lambda(abs)\n)"
    )


def test_module_list_is_a_list():
    a, b, c = (nn.Linear(1, 1) for _ in range(3))
    modules = nn.ModuleList([a])
    modules += [b, c]
    del modules[0]
    modules[1] = a
    assert (list(modules), list(modules[:1]), len(modules)) == ([b, a], [b], 2)
    assert names(modules.named_children()) == ["0", "1"]
    with pytest.raises(UsageError, match=r"nn\.Lambda"):
        modules.append(abs)


def test_module_dict_is_a_dict():
    a = nn.Linear(1, 1)
    modules = nn.ModuleDict({"a": a, "b": nn.Dropout()})
    del modules["b"]
    assert (dict(modules), len(modules)) == ({"a": a}, 1)
    assert list(modules.state_dict()) == ["a.weight", "a.bias"]
    assert modules != nn.ModuleDict(modules)
    with pytest.raises(ArgumentError, match="without dots"):
        modules["a.b"] = a


def test_a_parameter_is_replaced_and_never_written_into():
    source = np.ones(2, np.float32)
    p = nn.Parameter(source)
    old = p.value()
    source[0] = 9
    p.assign(p - 0.5)
    assert (old.tolist(), p.tolist(), p.dtype) == ([1, 1], [0.5, 0.5], np.float32)
    with pytest.raises(UsageError, match="assign"):
        p -= 1
    with pytest.raises(ShapeError, match=r"\(2,\).*\(3,\)"):
        p.assign(np.ones(3))
