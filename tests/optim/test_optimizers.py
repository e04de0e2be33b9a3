import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, UsageError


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
