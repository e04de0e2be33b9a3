"""`t += v` and its kin give what NumPy gives, or raise where NumPy's change could be seen."""

import copy
import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ShapeError, UsageError
from tests.support.samples import CASES, is_array, members

X = np.array([1.0, 2.0, 3.0])
NUMERIC = "iadd isub imul itruediv ifloordiv imod ipow imatmul"


def spent():
    return pytest.raises(UsageError, match=r"out of date.*test_in_place.py:\d+.*`t = t \+ v`")


def is_spent(tensor):
    try:
        tensor.value()
    except UsageError:
        return True
    return False


@pytest.mark.parametrize("name", [*NUMERIC.split(), "iand", "ior", "ixor", "ilshift", "irshift"])
def test_each_operator_gives_numpys_result_and_spends_the_old_tensor(name):
    left, right = np.array([[5, 2], [3, 9]]), np.array([[1, 2], [3, 1]])
    if name in NUMERIC:
        left, right = left.astype(np.float32), right.astype(np.float64)
    old = mf.tensor(left)
    new = getattr(operator, name)(old, right)
    np.testing.assert_array_equal(new.value(), getattr(operator, name)(left, right), strict=True)
    assert is_spent(old)


def test_a_result_that_numpy_could_not_store_is_refused_and_spends_nothing():
    t = mf.tensor([1, 2])
    with pytest.raises(ShapeError, match=r"\(2, 2\) does not fit \(2,\).*t = t \+ v"):
        t += np.ones((2, 2), int)
    with pytest.raises(UsageError, match="float64 result does not fit a tensor of int"):
        t += 0.5
    assert t.tolist() == [1, 2]


def test_a_change_to_the_items_of_a_list_is_not_lost():
    def spread(w):
        parts = [w * 1, w * 2]
        for part in parts:
            part -= part.mean()
        return sum((part**2).sum() for part in parts)

    with spent():
        mf.value_and_grad(spread)(X)


def test_a_handwritten_descent_step_does_not_leave_a_leaf_behind():
    weights = [mf.tensor(X, requires_grad=True)]
    with mf.Tape(grad=True):
        loss = (weights[0] ** 2).sum()
    loss.backward()
    with mf.no_grad():
        for w in weights:
            w -= 0.1 * w.grad
    with spent():
        weights[0].value()


@pytest.mark.parametrize(
    "use",
    [
        np.sin,
        np.asarray,
        copy.deepcopy,
        nn.Parameter,
        nn.ReLU(),
        mf.Tensor.detach,
        mf.grad(np.sum),
        mf.compile(lambda x: x * 2),
        lambda t: mf.compile(lambda x: x * t)(X),
        lambda t: t[0],
        lambda t: t.flatten(),
    ],
    ids=range(11),
)
def test_no_use_gets_the_old_values(use):
    old = mf.tensor(X)
    use(old)
    operator.iadd(old, 1)
    with spent():
        use(old)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_result_is_spent_with_its_input_where_numpy_gives_a_view(case, lazy):
    arrays = case.inputs()
    tensors = [mf.tensor(array) for array in arrays]
    with mf.Tape(lazy=lazy):
        pairs = list(zip(members(case(*arrays)), members(case(*tensors)), strict=True))
    for tensor in tensors:
        operator.iadd(tensor, 1)
    for theirs, ours in pairs:
        if is_array(theirs) and theirs.ndim and theirs.size:
            is_view = any(x.ndim and np.shares_memory(theirs, x) for x in arrays)
            # Whether a reshape copies depends on the layout in memory, so it always counts.
            assert is_spent(ours) == is_view or case.function in (np.reshape, np.ravel)


@pytest.mark.parametrize(
    "copied",
    [
        copy.copy,
        np.copy,
        np.nan_to_num,
        lambda t: t.flatten(),
        lambda t: t.astype(t.dtype),
        lambda t: t.detach(),
        lambda t: t[[0, 1]],
        lambda t: t[0],
    ],
    ids=range(8),
)
@pytest.mark.parametrize("dtype", [int, float])
def test_a_copy_and_its_original_go_their_own_ways(copied, dtype):
    t = mf.tensor(X, dtype)
    first, second = copied(t), copied(t)
    first += 1
    t += 1
    assert np.array_equal(first, second + 1)


@pytest.mark.parametrize("lazy", [False, True])
def test_only_views_that_overlap_the_change_are_spent(lazy):
    with mf.Tape(lazy=lazy):
        whole = mf.tensor(np.arange(12.0)).reshape(2, 6) * 1
        q, k, v = np.split(whole, 3, axis=1)
        row, columns = whole[0], whole.T.reshape(-1)
        first, last = columns[:4], columns[4:]
        q *= 2
        assert (q @ k.T + v).tolist() == [[10, 23], [76, 233]]
    assert [is_spent(t) for t in (whole, row, first, last)] == [True, True, True, False]


def test_views_that_threads_change_at_once_are_all_spent():
    rows = list(mf.tensor(np.ones((100, 5000))))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(operator.iadd, rows, range(len(rows))))
    assert all(map(is_spent, rows))


def test_one_name_and_scalars_work_as_in_numpy():
    def f(w):
        h = w * 2
        h += np.sin(h)
        total = first = h.sum()
        for n in range(3):
            total += h[n] ** 2
        return total * first

    value, slopes = mf.value_and_grad(f)(X)
    assert value == pytest.approx(f(X))
    assert slopes[0] == pytest.approx((f(X + np.array([1e-6, 0, 0])) - f(X)) / 1e-6, rel=1e-4)


def test_a_refused_assignment_leaves_the_tensor_usable():
    t = mf.tensor(X)
    with pytest.raises(UsageError, match=r"t\.at\[index\]"):
        t[:2] += 1
    assert t.at[:2].add(1).tolist() == [2, 3, 3]


def test_a_view_of_a_parameter_refuses_at_once():
    p = nn.Parameter(np.ones((2, 2)))
    for view in (p, p.T, p[:1].reshape(-1)):
        with pytest.raises(UsageError, match="A parameter, or a view of one"):
            view += 1
    assert p.sum().item() == 4


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[:2]], ids=range(2))
def test_a_view_stays_one_through_a_checkpoint(view, grad):
    t = mf.tensor(X, requires_grad=True)
    with mf.Tape(grad=grad):
        same, other = mf.checkpoint(lambda x: (view(x), x * 1))(t)
        other += 1
        assert not is_spent(t)
        same += 1
    assert is_spent(t)


class Residual(nn.Module):
    def forward(self, x):
        x += x * x
        return x


@pytest.mark.parametrize("wrap", [lambda m: m, mf.compile, mf.checkpoint], ids=range(3))
def test_backward_observers_and_repr_still_work(wrap):
    seen = []

    class Reader(mf.ForwardHooks):
        def on_forward_end(self, call):
            seen.append((call.args[0] * 1).tolist())
            operator.iadd(call.output, 1)

    x = mf.tensor(X, requires_grad=True)
    with mf.ExecutionContext(hooks=[Reader()]), mf.Tape(grad=True, values=True) as tape:
        y = wrap(Residual())(x)
        loss = y.sum()
    assert is_spent(x)
    assert seen[-1] == [1, 2, 3]
    assert "[1., 2., 3.]" in repr(x)
    assert tape.gradient(loss, x).tolist() == [3, 5, 7]
    operator.iadd(y, 1)
    y.backward(np.ones(3))
    assert x.grad.tolist() == [3, 5, 7]


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_compiled_function_changes_an_array_argument_as_the_eager_one_does(shape):
    fast, array = mf.compile(Residual()), np.full(shape, 2.0)
    fast(array)
    assert (array == 6).all()
    assert "changes an argument" in fast.explain(array)


def test_a_compiled_function_may_change_what_it_made():
    def f(x):
        h = x * 2
        h += np.arange(3.0)
        return h

    x = X.astype(np.float32)
    assert "is compiled" in mf.compile(f).explain(x)
    np.testing.assert_array_equal(mf.compile(f)(x).value(), f(x), strict=True)


def test_a_compiled_function_sees_a_change_through_a_second_name():
    def f(x):
        h = same = x * 2
        h += 1
        return same

    assert mf.compile(f)(X).tolist() == [3, 5, 7]
