import pickle
from functools import partial

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, StateError, UsageError
from msgflux.optim import SGD, Adam, AdamW


def test_adam_first_steps_by_the_rate_and_then_converges():
    p, idle = nn.Parameter([3.0, -2.0]), nn.Parameter([1.0])
    optimizer, history = mf.optim.Adam([p, idle], lr=0.1), []
    for _ in range(300):
        optimizer.zero_grad()
        with mf.Tape(grad=True):
            (p * p).sum().backward()
        optimizer.step()
        history.append(p.tolist())
    assert history[0] == pytest.approx([2.9, -1.9])
    assert history[-1] == pytest.approx([0, 0], abs=1e-4)
    assert idle.tolist() == [1]


def test_bad_parameters_are_refused():
    with pytest.raises(ArgumentError, match="no parameters"):
        mf.optim.Adam([])
    with pytest.raises(UsageError, match=r"parameters\(\)"):
        mf.optim.Adam(nn.Linear(1, 1))
    with pytest.raises(UsageError, match="not Tensor"):
        mf.optim.Adam([mf.tensor(1.0)])
    with pytest.raises(UsageError, match="no order"):
        SGD(set(nn.Linear(1, 1).parameters()))


KINDS = [
    partial(SGD, lr=0.1, weight_decay=0.1),
    partial(SGD, lr=0.1, momentum=0.9, dampening=0.5),
    partial(SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    partial(Adam, lr=0.1, weight_decay=0.1),
    partial(AdamW, lr=0.1, betas=(0.5, 0.5), amsgrad=True),
]


def parameters():
    return [nn.Parameter(np.float32([3, -2])), nn.Parameter(np.float32(1)), nn.Parameter([5.0])]


def train(optimizer, params, steps):
    """The last parameter never gets a gradient."""
    for _ in range(steps):
        optimizer.zero_grad()
        with mf.Tape(grad=True):
            (params[0] * params[0] * params[1]).sum().backward()
        optimizer.step()
    return [p.tolist() for p in params]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (SGD, [0.8, 0.6]),
        (partial(SGD, weight_decay=1), [0.7, 0.43]),
        (partial(SGD, momentum=0.5), [0.8, 0.5]),
        (partial(SGD, momentum=0.5, dampening=0.25), [0.8, 0.55]),
        (partial(SGD, momentum=0.5, nesterov=True), [0.7, 0.35]),
        (partial(Adam, weight_decay=0), [0.9, 0.8]),
        (partial(AdamW, weight_decay=1), [0.8, 0.62]),
    ],
)
def test_two_steps_worked_by_hand(make, expected):
    p = nn.Parameter(1.0)
    optimizer, p.grad = make([p, p], lr=0.1), 2
    for value in expected:
        optimizer.step()
        assert p.item() == pytest.approx(value)


@pytest.mark.parametrize("make", KINDS)
def test_a_step_writes_into_no_value_and_no_gradient(make):
    p = nn.Parameter(np.float32([1, 2]))
    optimizer, p.grad = make([p]), np.float32([3, 4])
    for _ in range(3):
        with mf.Tape(grad=True) as tape:
            loss = (p * p).sum()
        before = p.tolist()
        optimizer.step()
        assert (tape.gradient(loss, p) / 2).tolist() == before != p.tolist()
        assert (p.grad.tolist(), p.dtype) == ([3, 4], np.float32)


@pytest.mark.parametrize("make", KINDS)
def test_training_resumes_exactly_from_a_snapshot(make):
    params = parameters()
    optimizer = make(params)
    train(optimizer, params, 3)
    optimizer.lr = 0.05
    state, values = optimizer.state_dict(), [p.value() for p in params]
    expected = train(optimizer, params, 3)
    for _ in range(2):  # neither the first optimizer nor the second writes into the snapshot
        params = [nn.Parameter(value) for value in values]
        resumed = make.func(params)
        resumed.load_state_dict(state)
        assert train(resumed, params, 3) == expected
    assert repr(resumed) == repr(optimizer)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda s: s.update(optimizer="AdamW"), "comes from AdamW"),
        (lambda s: s.pop("settings"), "the state has the keys"),
        (lambda s: s["settings"].update(betas=(1, 1)), "betas must"),
        (lambda s: s["settings"].update(maximize=True), "maximize"),
        (lambda s: s["state"].pop(), "for 2 parameters, but there are 3"),
        (lambda s: s["state"][1].update(exp_avg=np.ones(4)), r"exp_avg of parameter 1.*\(4,\)"),
        (lambda s: s["state"][1].update(exp_avg=None), "exp_avg of parameter 1 is object"),
        (lambda s: s["state"][1].update(step=-1), "step of parameter 1"),
        (lambda s: s["state"][1].pop("step"), "parameter 1 has the keys"),
        (lambda s: s["state"].__setitem__(2, None), "parameter 2 is a NoneType"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(damage, cause):
    params = parameters()
    source, optimizer = Adam(params, lr=0.5), Adam(parameters())
    train(source, params, 1)
    state, before = source.state_dict(), pickle.dumps(optimizer)
    damage(state)
    with pytest.raises(StateError, match=cause):
        optimizer.load_state_dict(state)
    assert pickle.dumps(optimizer) == before


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *[(SGD, {"lr": lr}) for lr in (-1, np.nan, np.inf, "0.1")],
        (SGD, {"momentum": -0.1}),
        (SGD, {"nesterov": True}),
        (SGD, {"nesterov": True, "momentum": 0.9, "dampening": 0.1}),
        *[(Adam, {"betas": betas}) for betas in [(0.9, 1), (-0.1, 0.9), 0.9, (0.9,) * 3]],
        (Adam, {"eps": -1}),
        (Adam, {"amsgrad": "no"}),
        (AdamW, {"weight_decay": -1}),
    ],
)
def test_bad_settings_are_refused_by_name(kind, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        kind(parameters(), **options)


def test_the_rate_is_checked_when_it_is_set():
    optimizer = SGD(parameters())
    with pytest.raises(ArgumentError, match="lr"):
        optimizer.lr = -1
    assert optimizer.lr == 0.001


@pytest.mark.parametrize(
    "make",
    [
        partial(Adam, weight_decay=0.1, amsgrad=True),
        AdamW,
        partial(SGD, momentum=0.9, dampening=0.1, weight_decay=0.1),
        partial(SGD, momentum=0.9, nesterov=True),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_a_large_parameter_moves_exactly_as_its_rows_would(make, order):
    start, *grads = np.random.default_rng(0).normal(size=(4, 101, 700))
    whole, rows = nn.Parameter(np.array(start, order=order)), [nn.Parameter(row) for row in start]
    optimizers = make([whole]), make(rows)
    for grad in grads:
        for parameter, part in zip([whole, *rows], [grad, *grad], strict=True):
            parameter.grad = part
        for optimizer in optimizers:
            optimizer.step()
    np.testing.assert_array_equal(whole.value(), [row.value() for row in rows])


def test_a_mean_with_no_gradient_reaches_zero():
    weight = nn.Parameter(np.ones(2, np.float32))
    optimizer = Adam([weight])
    for step in range(1000):
        weight.grad = [step == 0, 1]
        optimizer.step()
    assert optimizer.state_dict()["state"][0]["exp_avg"].tolist() == [0, pytest.approx(1)]


@pytest.mark.parametrize("make", [partial(Adam, amsgrad=True), partial(SGD, momentum=0.9)])
@pytest.mark.parametrize("last_dtype", [np.float32, np.float64])
def test_parameters_move_together_exactly_as_each_would_alone(make, last_dtype):
    rng = np.random.default_rng(0)
    starts = [np.ones((2, 3), "f4"), np.ones((), "f4"), np.ones(9000, "f4"), np.ones(2, last_dtype)]
    together, alone = ([nn.Parameter(start) for start in starts] for _ in range(2))
    shared, own = make(together), [make([parameter]) for parameter in alone]
    for idle in [(), (), (3,), (3,), (), (0, 1, 2, 3), (3,), (0,), ()]:
        for index, (a, b) in enumerate(zip(together, alone, strict=True)):
            a.grad = b.grad = None if index in idle else rng.normal(size=a.shape)
        for parameter in together[0], alone[0]:
            parameter.assign(parameter.value() * 0.5)
        for optimizer in [shared, *own]:
            optimizer.step()
    for a, b in zip(together, alone, strict=True):
        np.testing.assert_array_equal(a.value(), b.value(), strict=True)
    np.testing.assert_equal(
        shared.state_dict()["state"], [one.state_dict()["state"][0] for one in own]
    )


def test_a_frozen_parameter_is_neither_clipped_nor_moved():
    free, frozen = nn.Parameter([1.0]), nn.Parameter([1.0])
    free.grad, frozen.grad = [3.0], [4.0]
    frozen.requires_grad_(False)
    assert mf.optim.clip_grad_norm_([free, frozen], 100) == 3
    SGD([free, frozen], lr=1).step()
    assert (free.item(), frozen.item()) == (-2, 1)


@pytest.mark.parametrize("make", [Adam, AdamW, partial(Adam, amsgrad=True)])
def test_float16_steps_as_float32_does_with_zero_and_tiny_gradients(make):
    half, single = (nn.Parameter(np.zeros(4, dtype)) for dtype in (np.float16, np.float32))
    for p in half, single:
        optimizer, p.grad = make([p]), np.float16([0, 1e-4, -1e-6, 1000])
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.step()
    assert half.dtype == np.float16
    np.testing.assert_allclose(half.value(), single.value(), rtol=2e-3)
