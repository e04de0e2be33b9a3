"""Groups of parameters, each with its own settings."""

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, StateError, UsageError
from msgflux.optim import SGD, Adam, AdamW


def network():
    mf.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))


def groups(model, **last):
    return [{"params": model[0].parameters()}, {"params": model[1].parameters(), **last}]


def train(model, *optimizers):
    for _ in range(3):
        model.zero_grad()
        with mf.Tape(grad=True):
            (model(np.float32([1, 2])) ** 2).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
    return [p.tolist() for p in model.parameters()]


@pytest.mark.parametrize("kind", [SGD, Adam, AdamW])
def test_each_group_moves_as_under_an_optimizer_of_its_own(kind):
    a, b = network(), network()
    grouped = kind(groups(a, lr=0.1, weight_decay=0), lr=0.01, weight_decay=0.5)
    first = kind(b[0].parameters(), lr=0.01, weight_decay=0.5)
    last = kind(b[1].parameters(), lr=0.1, weight_decay=0)
    assert train(a, grouped) == train(b, first, last)
    grouped.param_groups[1]["lr"] = last.lr = 0.03
    assert train(a, grouped) == train(b, first, last)
    grouped.zero_grad()
    assert all(p.grad is None for p in a.parameters())


def test_a_group_added_later_starts_afresh():
    a, b = network(), network()
    grown, first = Adam(a[0].parameters(), lr=0.1), Adam(b[0].parameters(), lr=0.1)
    train(a, grown), train(b, first)
    grown.add_param_group({"params": a[1].weight, "eps": 0.5})
    assert train(a, grown) == train(b, first, Adam([b[1].weight], lr=0.1, eps=0.5))


def test_an_attribute_stands_for_all_groups_only_while_they_agree():
    optimizer = AdamW(groups(network(), weight_decay=0))
    optimizer.lr /= 2
    assert [group["lr"] for group in optimizer.param_groups] == [0.0005, 0.0005]
    with pytest.raises(UsageError, match=r"differ in weight_decay.*param_groups"):
        optimizer.weight_decay = 0.1
    assert [group["weight_decay"] for group in optimizer.param_groups] == [0.01, 0]


def test_training_with_groups_resumes_exactly_from_a_file(tmp_path):
    a, b = network(), network()
    optimizer, resumed = Adam(groups(a, lr=0.1)), Adam(groups(b))
    train(a, optimizer)
    a.register_buffer("optimizer", optimizer.state_dict())
    b.register_buffer("optimizer", None)
    a.save(tmp_path / "run.safetensors")
    b.load(tmp_path / "run.safetensors")
    resumed.load_state_dict(b.optimizer)
    assert train(b, resumed) == train(a, optimizer)
    with pytest.raises(StateError, match="number of groups is 2, not 1"):
        Adam(b.parameters()).load_state_dict(b.optimizer)


def test_a_state_is_refused_by_groups_that_divide_the_parameters_otherwise():
    a, b, c = (nn.Parameter(1.0) for _ in range(3))
    state = SGD([{"params": [a]}, {"params": [b, c], "lr": 1}]).state_dict()
    with pytest.raises(StateError, match="1 parameters in group 0, but there are 2"):
        SGD([{"params": [a, b]}, {"params": [c]}]).load_state_dict(state)


def test_a_setting_that_one_group_refuses_changes_none():
    optimizer = SGD(groups(network(), nesterov=True), momentum=0.9)
    with pytest.raises(ArgumentError, match="needs a momentum"):
        optimizer.momentum = 0
    assert optimizer.momentum == 0.9


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda p: [{"params": p}, {"params": [p]}], ArgumentError, "two groups"),
        (lambda p: [{"params": p, "rate": 1}], ArgumentError, "no setting 'rate'. It has lr"),
        (lambda p: [{"params": p, "lr": -1}], ArgumentError, "lr"),
        (lambda p: [{"params": p, "nesterov": True}], ArgumentError, "needs a momentum"),
        (lambda p: [{"lr": 1}], UsageError, "each group as a dict"),
        (lambda p: [{"params": []}, p], UsageError, "each group as a dict"),
        (lambda p: [{"params": []}], ArgumentError, "no parameters"),
        (lambda p: {"params": p}, UsageError, "a list of groups"),
    ],
)
def test_bad_groups_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        SGD(make(nn.Parameter(1.0)))


@pytest.mark.parametrize("name", ["lr", "rate", "params"])
def test_a_bad_assignment_to_a_group_changes_nothing(name):
    (group,) = SGD(network().parameters()).param_groups
    before = repr(group)
    with pytest.raises((ArgumentError, UsageError), match=name[:5]):
        group[name] = -1
    assert repr(group) == before
