import contextlib
import copy
import dataclasses

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import GradientError
from msgflux.optim import AdamW
from tests.ray.steps import Fragile, Lookup, Meet, Priced, lines, network, note, uses_global

pytestmark = pytest.mark.ray

SHARDS = list(np.random.default_rng(0).normal(size=(4, 5, 4)).astype(np.float32))


def test_five_data_parallel_steps_equal_the_local_ones(remote):
    def train(model):
        optimizer, history = AdamW(model.parameters(), lr=0.05), []
        for _ in range(5):
            optimizer.zero_grad()
            with mf.Tape(grad=True) as tape:
                loss = sum((y**2).mean() for y in nn.Map(model)(SHARDS))
            tape.backward(loss)
            history += [loss.value(), *(p.grad for p in model.parameters())]
            optimizer.step()
        return history + list(model.state_dict().values())

    model = network()
    for ours, local in zip(train(remote(copy.deepcopy(model))), train(model), strict=True):
        np.testing.assert_allclose(ours, local, rtol=1e-4, atol=1e-6)


@pytest.mark.anyio
@pytest.mark.parametrize("lazy", [False, True])
async def test_a_call_is_one_node_wherever_its_tensors_sit(remote, lazy):
    @dataclasses.dataclass
    class Box:
        value: object

    class Two(nn.Module):
        def __init__(self):
            self.a, self.unused = nn.Parameter([2.0, 3.0]), nn.Parameter(1.0)

        def forward(self, *, box):
            return {"y": self.a * box.value, "z": Box(self.unused * 2), "n": mf.tensor(1.0)}

    model, x = Two(), mf.tensor([5.0, 7.0], requires_grad=True)
    with mf.Tape(grad=True, lazy=lazy) as tape:
        out = await remote(model).acall(box=Box(x * 2))
        loss = out["y"].sum() + x.sum()
    assert out["y"].grad_node is out["z"].value.grad_node
    assert not out["n"].requires_grad
    tape.backward(loss)  # on the loop's own thread
    assert (model.a.grad.tolist(), x.grad.tolist()) == ([10, 14], [5, 7])
    assert model.unused.grad is None
    assert tape.entries[0].backward_ns > 0


def test_backward_uses_the_weights_and_the_draws_of_the_forward(remote):
    model = nn.Sequential(nn.Linear(1, 64, bias=False), nn.Dropout(0.5))
    step, weight = remote(model), model[0].weight
    x, before = mf.tensor(np.ones((1, 1), np.float32), requires_grad=True), weight.value()
    with mf.Tape(grad=True) as tape:
        y, other = step(x), step(x)
        loss = y.sum()
    for _ in range(3):  # more versions than a replica keeps
        weight.assign(weight.value() + 1)
        step(x)
    tape.backward(loss)
    mask = 2.0 * (y.value() != 0).T
    assert not np.array_equal(y.value(), other.value())
    np.testing.assert_array_equal(weight.grad, mask)
    np.testing.assert_allclose(x.grad.item(), (mask * before).sum(), rtol=1e-4)


def test_manual_seed_decides_the_draws(remote):
    step, draws = remote(nn.Dropout(0.5).train()), []
    for seed in (1, 1, 2):
        mf.manual_seed(seed)
        draws.append(step(np.ones(64)).tolist())
    assert draws[0] == draws[1] != draws[2]


def test_backward_repeats_no_external_call(remote, tmp_path):
    model = Priced(tmp_path / "log")
    with mf.Tape(grad=True) as tape:
        loss = remote(model)("k").sum()
    tape.backward(loss)
    tape.backward(loss)
    assert model.weight.grad.tolist() == [4, 4]
    assert len(lines(tmp_path / "log")) == 1


def test_the_shards_of_a_backward_pass_run_side_by_side(remote, tmp_path):
    model = Meet(tmp_path / "log")
    with mf.Tape(grad=True) as tape:
        loss = sum(nn.Map(remote(model))([3.0, 4.0]))
    tape.backward(loss)
    assert model.weight.grad == 7
    assert len(lines(tmp_path / "log")) == 4


def test_backward_outlives_a_replica(remote, tmp_path):
    model = Fragile(tmp_path / "fuse")
    with mf.Tape(grad=True) as tape:
        y = remote(model)(3)
    note(model.fuse, 3)
    tape.backward(y)
    assert (model.weight.grad, model.fuse.exists()) == (3, False)


@pytest.mark.parametrize("inside", [True, False])
def test_with_compile_inside_or_around_it(remote, inside):
    model = network()
    step = remote(mf.compile(model)) if inside else mf.compile(remote(model))
    found = []
    for one in (model, step, step):
        with mf.Tape(grad=True) as tape:
            loss = one(SHARDS[0]).sum()
        found.append(tape.gradient(loss, model[0].weight).value())
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-4, atol=1e-6)


def test_only_first_derivatives_in_reverse_mode(remote):
    cube = remote(lambda x: x**3)
    assert mf.grad(cube)(2.0) == 12
    with mf.Tape(grad=True) as tape:
        x = mf.tensor(2.0, requires_grad=True)
        assert tape.gradient(cube(x), x).item() == 12
    for refused in (lambda: mf.grad(mf.grad(cube))(2.0), lambda: mf.jvp(cube, (2.0,), (1.0,))):
        with pytest.raises(GradientError, match="first derivatives in reverse mode only"):
            refused()


def test_a_gradient_is_never_lost_or_wrong_in_silence(remote):
    x = mf.tensor([1.0, 2.0], requires_grad=True)
    with mf.Tape(grad=True) as tape:
        loss = remote(lambda x: x * np.random.default_rng().random(2))(x).sum()
        with pytest.raises(GradientError, match="exists only on the replica"):
            remote(uses_global)(x)
    with pytest.raises(GradientError, match="another result"):
        tape.backward(loss)
    step = remote(network())
    outside = step(SHARDS[0])
    with mf.no_grad():
        constant = step(SHARDS[0])
    with mf.Tape(grad=True):
        assert not (constant * 2).requires_grad
        with pytest.raises(GradientError, match="outside any gradient tape"):
            outside * 2


def test_a_second_run_that_takes_another_course_is_refused(remote, tmp_path):
    log, lookup = tmp_path / "runs", Lookup(tmp_path / "log")

    def grows(x):
        note(log)
        return x * np.ones(len(lines(log)))

    def asks_anew(x):
        note(log)
        with contextlib.suppress(mf.ReplayMismatch):
            lookup(len(lines(log)))
        return x * 2

    for step, error, message in [
        (grows, GradientError, "another result"),
        (asks_anew, mf.ReplayMismatch, "other inputs"),
    ]:
        with mf.Tape(grad=True) as tape:
            loss = remote(step)(mf.tensor(1.0, requires_grad=True)).sum()
        with pytest.raises(error, match=message):
            tape.backward(loss)
    assert len(lines(lookup.log)) == 1


def test_an_argument_may_come_back_as_it_is_and_a_result_twice(remote):
    x = mf.tensor(3.0, requires_grad=True)
    with mf.Tape(grad=True) as tape:
        same, square, again = remote(lambda x: (x, y := x * x, y))(x)
        loss = same + square + 2 * again
    assert tape.gradient(loss, x).item() == 1 + 3 * 6
