"""Gradients through the tape that records the calls."""

import contextvars
import threading
import weakref

import anyio
import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import GradientError, ShapeError, UsageError


class Scale(nn.Module):
    def __init__(self, weight):
        self.weight = nn.Parameter(np.float64(weight))

    def forward(self, x):
        return x * self.weight


@pytest.mark.anyio
async def test_gradients_cross_awaits_tasks_and_threads():
    a, b, parts = Scale(2), Scale(3), []

    async def branch(x):
        y = await a.acall(x)
        await anyio.lowlevel.checkpoint()
        parts.append(await b.acall(y))

    with mf.Tape(grad=True) as tape:
        async with anyio.create_task_group() as tasks:
            for x in (1.0, 10.0):
                tasks.start_soon(branch, x)
        total = sum(parts)
    tape.backward(total)
    assert (a.weight.grad, b.weight.grad) == (33, 22)


def test_each_entry_shows_the_gradient_that_reached_its_output():
    model = nn.Sequential(np.asarray, Scale(2), Scale(3), lambda y: {"y": y})
    with mf.Tape(grad=True) as tape:
        output = model([1.0, 1.0])["y"]
    assert [entry.grad_norm for entry in tape.entries] == [None] * 5
    output.backward([3.0, 4.0])
    assert [entry.grad_norm for entry in tape.entries] == [5, None, 15, 5, 5]
    whole, _, first, second, _ = (entry.backward_ns for entry in tape.entries)
    assert whole == first + second > 0
    assert "grad 15" in str(tape)


def test_backward_adds_up_and_gradient_touches_nothing():
    scale, unused = Scale(2), Scale(1)
    with mf.Tape(grad=True) as tape:
        hidden = scale(3.0)
        loss = hidden * hidden
    found = tape.gradient(loss, [scale.weight, hidden, unused.weight])
    assert [part and part.item() for part in found] == [36, 12, None]
    assert tape.gradient(loss, dict(scale.named_parameters()), seed=2)["weight"].item() == 72
    assert (scale.weight.grad, tape.entries[0].grad_norm) == (None, None)
    tape.backward(loss)
    tape.backward(loss, seed=0.5)
    assert scale.weight.grad == 54


def test_an_enclosing_tape_records_gradient():
    x = mf.tensor(2.0, requires_grad=True)
    with mf.Tape(grad=True) as outer:
        with mf.Tape(grad=True) as inner:
            y = x * x * x
        slope = inner.gradient(y, x)
    assert (slope.item(), outer.gradient(slope, x).item()) == (12, 12)


def test_an_inner_tape_never_suspends_gradients():
    scale = Scale(2)
    with mf.Tape(grad=True) as outer, mf.Tape() as inner:
        y = scale(3.0)
    outer.backward(y)
    assert (scale.weight.grad, inner.entries[0].grad_norm) == (3, 1)


def test_nothing_is_recorded_without_a_gradient_tape():
    scale = Scale(2)
    with mf.Tape() as tape:
        y = scale(3.0)
    assert (y.grad_node, y.requires_grad, float(y)) == (None, False, 6)
    with pytest.raises(GradientError, match=r"Tape\(grad=True\)"):
        tape.backward(y)


def test_a_penalty_from_before_the_tape_is_an_error():
    scale = Scale(2)
    penalty = scale.weight * scale.weight + 1
    with mf.no_grad():
        constant = scale.weight * 2
    with mf.Tape(grad=True):
        with pytest.raises(GradientError, match=r"detach\(\)"):
            scale(1.0) + penalty
        (scale(1.0) + penalty.detach() + constant).backward()
    assert scale.weight.grad == 1


def test_a_thread_that_lost_the_context_cannot_lose_a_gradient():
    scale, results = Scale(2), []

    def work(y):
        results.append(y * 2)
        with pytest.raises(GradientError) as raised:
            np.asarray(y)
        results.append(raised.value)

    with mf.Tape(grad=True):
        thread = threading.Thread(target=contextvars.Context().run, args=(work, scale(1.0)))
        thread.start()
        thread.join()
        with pytest.raises(GradientError, match="copy_context"):
            results[0] + 1
    assert len(results) == 2


@pytest.mark.parametrize("leave", [np.asarray, float, mf.tensor, lambda t: np.array([t, t])])
def test_a_recorded_value_cannot_slip_out(leave):
    with mf.Tape(grad=True):
        y = Scale(2)(1.0)
        with pytest.raises(GradientError, match=r"t\.value\(\)"):
            leave(y)
        assert (y.item(), f"{y:.1f}") == (2, "2.0")
    assert np.all(np.asarray(leave(y)) == 2)


@pytest.mark.anyio
async def test_no_grad_tasks_leave_a_trainer_alone():
    scale, outputs = Scale(2), []
    entered, trained = [anyio.Event(), anyio.Event()], anyio.Event()

    @mf.no_grad()
    async def evaluate(event):
        event.set()
        await trained.wait()
        outputs.append(scale(1.0))

    with mf.Tape(grad=True):
        async with anyio.create_task_group() as tasks:
            for event in entered:
                tasks.start_soon(evaluate, event)
                await event.wait()
            during = scale(3.0)
            trained.set()
        (during + scale(4.0)).backward()
    assert scale.weight.grad == 7
    assert [output.requires_grad for output in outputs] == [False, False]


def test_no_grad_decorates_functions_but_not_generators():
    with mf.Tape(grad=True):
        assert not mf.no_grad()(Scale(2))(1.0).requires_grad
    with pytest.raises(UsageError, match="generator"):

        @mf.no_grad()
        def generator():
            yield


def test_the_gradient_is_of_what_was_computed():
    p = nn.Parameter([1.0, 2.0, 3.0])
    factor, index = np.array([5.0, 7.0]), np.array([0, 2])
    with mf.Tape(grad=True) as tape:
        loss = (p[index] * p[index] * factor).sum()
    factor[:], index[:] = 0, 1
    p.grad = np.ones(3)
    mf.optim.Adam([p], lr=1).step()
    assert tape.gradient(loss, p).tolist() == [10, 0, 42]


def test_a_long_chain_needs_no_recursion():
    x = y = mf.tensor(0.0, requires_grad=True)
    with mf.Tape(grad=True):
        for _ in range(100_000):
            y = y + 1
    y.backward()
    del y
    assert x.grad == 1


@pytest.mark.parametrize("lazy", [False, True])
def test_a_dropped_tape_is_freed_at_once(lazy, no_collector):
    model = nn.Sequential(nn.Linear(2, 2), np.tanh, nn.Linear(2, 1))
    with mf.Tape(grad=True, lazy=lazy) as tape:
        hidden = model(np.ones(2))
        loss, never_read = hidden.sum(), hidden * 2
    loss.backward()
    references = [weakref.ref(thing) for thing in (tape, hidden.value().base, never_read)]
    del tape, hidden, loss, never_read
    assert [reference() for reference in references] == [None] * 3


def test_gradients_do_not_share_memory():
    a, b = nn.Parameter([1.0]), nn.Parameter([1.0])
    with mf.Tape(grad=True):
        (a + b).backward()
    a.grad *= 5
    assert (a.grad, b.grad) == (5, 1)


def test_bad_targets_seeds_and_sources_are_explained():
    x = mf.tensor([1.0, 2.0], requires_grad=True)
    with mf.Tape(grad=True) as tape:
        y = x * 2
    with pytest.raises(ShapeError, match="needs a seed"):
        tape.backward(y)
    with pytest.raises(ShapeError, match=r"\(3,\).*\(2,\)"):
        tape.backward(y, np.ones(3))
    with pytest.raises(GradientError, match="before item"):
        tape.backward(1.0)
    with pytest.raises(UsageError, match="requires_grad=True"):
        tape.gradient(y, np.ones(2), [1, 1])
    with pytest.raises(GradientError, match="floating-point"):
        mf.tensor([1], requires_grad=True)
