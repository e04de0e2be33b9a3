"""Random programs: their gradients against PyTorch's, and lazy against eager."""

import importlib.util

import numpy as np
import pytest

import msgflux as mf
from tests.support import require
from tests.support.programs import MAX_STEPS, STEPS, random_program

QUICK = range(60)


def run(program, dtype=np.float64, *, lazy=False):
    """The loss, then the gradient of each input."""
    inputs = [mf.tensor(x, dtype, requires_grad=True) for x in program.inputs]
    with mf.Tape(grad=True, lazy=lazy) as tape:
        loss = program(*inputs)
        assert bool(tape.pending) == lazy
    tape.backward(loss)
    return [loss.value(), *(x.grad for x in inputs)]


def test_the_quick_programs_use_every_step_and_reach_full_length():
    programs = [random_program(seed) for seed in QUICK]
    assert {name for program in programs for name, _ in program.steps} == set(STEPS)
    assert max(len(program.steps) for program in programs) == MAX_STEPS


@pytest.mark.parametrize("seed", QUICK)
def test_lazy_equals_eager_bit_for_bit(seed):
    program = random_program(seed)
    dtype = np.float32 if seed % 2 else np.float64
    for lazy, eager in zip(run(program, dtype, lazy=True), run(program, dtype), strict=True):
        assert np.isfinite(eager).all()
        assert (lazy.dtype, lazy.shape, lazy.tobytes()) == (dtype, eager.shape, eager.tobytes())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(500))
def test_gradients_equal_pytorchs(seed):
    require(importlib.util.find_spec("torch"), "PyTorch is not installed")
    import torch

    program = random_program(seed)
    inputs = [torch.tensor(x, requires_grad=True) for x in program.inputs]
    loss = program.in_torch(torch, *inputs)
    expected = [loss.detach(), *torch.autograd.grad(loss, inputs)]
    for ours, theirs in zip(run(program), expected, strict=True):
        np.testing.assert_allclose(
            ours, theirs.numpy(), rtol=0, atol=1e-9, equal_nan=False, err_msg=str(program.steps)
        )
