"""The lazy tape."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.autodiff import Primitive, custom_vjp
from msgflux.errors import OperationError, ShapeError
from msgflux.nn.functional import cross_entropy

X = np.random.default_rng(0).standard_normal((4, 3)).astype(np.float32)


def spy(runs):
    return Primitive(
        "spy",
        lambda x, label=None: runs.append(label) or x,
        shape=lambda x, label=None: (x.shape, x.dtype),
        jvp=lambda x, dx, out, label=None: dx[0],
    )


def test_nothing_is_computed_until_a_value_is_read():
    runs, first, second = [], nn.Linear(3, 5), nn.Linear(5, 2)

    def run(**options):
        with mf.Tape(grad=True, **options) as tape:
            return tape, cross_entropy(second(spy(runs)(first(X))), [0, 1, 1, 0])

    tape, loss = run(lazy=True, values=True)
    assert (loss.shape, loss.dtype, runs) == ((), np.float32, [])
    assert tape.entries[1].outputs[0].shape == (4, 2)
    assert (repr(loss), tape.pending >= 4) == ("tensor(<pending float32[]>)", True)
    value = loss.value()
    assert (tape.pending, len(runs)) == (0, 1)
    eager, expected = run()
    assert value.tobytes() == expected.value().tobytes()
    assert repr(loss) == repr(expected)
    assert (
        tape.gradient(loss, first.weight).tolist()
        == eager.gradient(expected, first.weight).tolist()
    )


def test_a_mismatch_raises_on_the_line_that_wrote_it():
    with mf.Tape(lazy=True) as tape:
        x = mf.tensor(X) * 2
        with pytest.raises(ShapeError, match=r"matmul.*\(4, 3\), \(4, 3\)"):
            x @ x
        with pytest.raises(ShapeError, match="reshape"):
            x.reshape(5)
        with pytest.raises(IndexError):
            x[4]
    assert tape.pending == 1


def test_the_tape_runs_forward_from_its_cursor_and_each_operation_once():
    runs, x = [], mf.tensor(1.0)
    with mf.Tape(lazy=True) as tape:
        _, b, c = (spy(runs)(x, label=label) for label in "abc")
        b.value()
        assert (runs, tape.pending) == (["a", "b"], 1)
        b.value()
    assert (c + 1).item() == 2
    assert (runs, tape.pending) == (["a", "b", "c"], 0)


def test_threads_that_read_at_once_run_each_operation_once():
    runs, chain = [], [mf.tensor(0.0)]
    with mf.Tape(lazy=True):
        for _ in range(2000):
            chain.append(spy(runs)(chain[-1] + 1))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(mf.Tensor.item, chain[::-100])) == list(range(2000, -1, -100))
    assert len(runs) == 2000


def test_a_long_chain_outlives_its_tape():
    y = mf.tensor(0.0)
    with mf.Tape(lazy=True):
        for _ in range(10_000):
            y = y + 1
    assert y.item() == 10_000


def test_a_pending_reader_sees_the_old_values():
    p, array = nn.Parameter([1.0]), np.array([10.0])
    with mf.Tape(lazy=True):
        before = p + array
        p.assign([2.0])
        array[0] = 20
        after = p + array
    assert (after.item(), before.item()) == (22, 11)


def test_a_failure_names_its_operation_and_module_and_spares_the_rest():
    model = nn.Sequential(nn.Embedding(3, 2))
    with mf.Tape(lazy=True):
        bad = model(mf.tensor([1]) + 5) * 2
        good = mf.tensor(1.0) + 1
    assert good.item() == 2
    for _ in range(2):
        with pytest.raises(
            OperationError, match="check_indices, recorded in Embedding at '0'"
        ) as raised:
            bad.value()
        assert isinstance(raised.value.__cause__, IndexError)


@pytest.mark.parametrize(
    "force", [bool, mf.Tensor.backward, lambda y: y[y > 0], lambda y: f"{y:.1f}"]
)
def test_what_needs_a_value_runs_the_tape(force):
    runs = []
    with mf.Tape(grad=True, lazy=True):
        force(spy(runs)(mf.tensor(1.0, requires_grad=True)))
    assert len(runs) == 1


def test_foreign_code_without_a_shape_rule_runs_once_and_at_once():
    runs = []
    double = custom_vjp(lambda x: runs.append(1) or 2 * x, lambda g, out, x: 2 * g)
    x = mf.tensor(3.0, requires_grad=True)
    with mf.Tape(grad=True, lazy=True):
        y = double(x * x) + 1
        assert runs == [1]
    y.backward()
    assert (y.item(), x.grad, runs) == (19, 12, [1])


def test_no_grad_and_inner_tapes_stay_lazy():
    with mf.Tape(lazy=True) as tape, mf.no_grad(), mf.Tape(grad=True):
        y = mf.tensor(1.0) + 1
    assert (tape.pending, y.item()) == (1, 2)
