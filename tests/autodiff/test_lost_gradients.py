"""Ways to cut a gradient by accident. Each must keep it, or raise."""

import contextvars
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import msgflux as mf
from msgflux import nn
from msgflux.autodiff import Primitive, RecordedGraph
from msgflux.errors import GradientError, OperationError, UnsupportedError, UsageError

X = np.array([1.0, 2.0])


def same_shape(x, **_):
    return x.shape, x.dtype


scale = Primitive(
    "scale",
    lambda x, by: x * by["factors"][0],
    shape=same_shape,
    jvp=lambda primals, tangents, output, by: tangents[0] * by["factors"][0],
)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_copy_of_an_input_keeps_its_gradient(clone):
    assert mf.grad(lambda x: np.sum(clone(x) ** 2))(X).tolist() == [2, 4]
    x = mf.tensor(X, requires_grad=True)
    twin = clone(x)  # with nothing recording, a leaf of its own
    with mf.Tape(grad=True):
        np.sum(clone(x) + 5 * twin).backward()
    assert (x.grad.tolist(), twin.grad.tolist()) == ([1, 1], [5, 5])


def test_an_input_cannot_be_pickled_while_it_is_recorded():
    with pytest.raises(GradientError, match="Pickling"):
        mf.grad(lambda x: pickle.loads(pickle.dumps(x)).sum())(X)


@pytest.mark.parametrize("cut", [np.asarray, pickle.dumps, mf.grad(np.sum)])
def test_an_input_is_guarded_in_a_thread_without_the_context(cut):
    with ThreadPoolExecutor(1) as pool, pytest.raises(GradientError, match="would cut"):
        mf.grad(lambda x: pool.submit(contextvars.Context().run, cut, x).result())(X)


def test_a_vjp_of_a_parameter_from_before_the_tape_is_refused():
    weight = nn.Parameter(X)
    _, early = mf.vjp(np.square, weight)
    _, constant = mf.vjp(np.square, weight.detach())
    assert early(np.ones(2))[0].tolist() == [2, 4]
    with mf.Tape(grad=True):
        assert constant(np.ones(2))[0].tolist() == [2, 4]
        with pytest.raises(GradientError, match="detach"):
            early(np.ones(2))


@pytest.mark.parametrize("inner_tape", [False, True])
def test_a_value_inside_a_checkpoint_is_no_source(inner_tape):
    x, seen = mf.tensor(X, requires_grad=True), []

    def f(x):
        if inner_tape:
            with mf.Tape():
                seen.append(x * 2)
        else:
            seen.append(x * 2)
        return np.sum(seen[0] ** 2)

    with mf.Tape(grad=True) as tape:
        loss = mf.checkpoint(f)(x) + seen[0].sum()
    assert tape.gradient(loss, x).tolist() == [10, 18]
    with pytest.raises(GradientError, match=r"inside mf\.checkpoint"):
        tape.gradient(loss, seen[0])


@pytest.mark.parametrize("wrap", [lambda f: f, mf.checkpoint])
def test_a_lazy_primitive_cannot_close_over_a_recorded_tensor(wrap):
    x = mf.tensor(X, requires_grad=True)
    times_x = Primitive("times_x", lambda a: a * x, shape=same_shape, jvp=lambda p, t, y: t[0] * x)
    with mf.Tape(grad=True, lazy=True):
        loss = wrap(times_x)(x).sum()
    with pytest.raises(OperationError, match="would cut the gradient"):
        loss.backward()


def test_a_primitive_keeps_the_nested_parameters_that_it_saw():
    def f(x):
        factors = [np.array(2.0)]
        y = scale(x, by={"factors": factors})
        factors[0] *= 3
        factors[0] = 7.0
        return y.sum()

    assert mf.grad(f)(X).tolist() == [2, 2]
    with pytest.raises(UsageError, match="parameter by="):
        mf.grad(lambda x: scale(x, by={"factors": [x[0]]}).sum())(X)


@pytest.mark.parametrize(
    "affine",
    [
        lambda x: x + mf.tensor([1.0, 1.0]),
        lambda x: np.concatenate([x, nn.Parameter([1.0])]),
        lambda x: (x, np.ones(2)),
    ],
)
def test_an_affine_graph_has_no_transpose(affine):
    with pytest.raises(GradientError, match="not linear"):
        RecordedGraph.from_function(affine, X).transpose()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda t: t.sum(dim=0), "no dim=. Write axis="),
        (lambda t: t.max(keepdim=True), "no keepdim=. Write keepdims="),
        (lambda t: np.broadcast_arrays(t, t, subok=True), "arrays with subok= is"),
        (lambda t: np.clip(t, 0, 1, casting="unsafe"), "clip with casting= is"),
        (lambda t: np.vecdot(t, t, axis=0, keepdims=True), "vecdot with keepdims= is"),
    ],
)
def test_a_refusal_names_only_the_option_at_fault(use, message):
    with pytest.raises(UnsupportedError, match=message):
        use(mf.tensor(X))


@pytest.mark.parametrize(
    "store",
    [
        nn.Parameter,
        lambda x: nn.Parameter(np.ones((1, 1))).assign(x),
        lambda x: nn.Linear(1, 1, bias=False).load_state_dict({"weight": x}),
    ],
)
def test_a_recorded_value_cannot_be_put_in_a_parameter(store):
    with pytest.raises(GradientError, match="in a parameter"):
        mf.grad(store)(np.ones((1, 1)))


def test_freezing_for_a_while_keeps_the_gradient_of_an_earlier_loss():
    x, generator, critic = np.float32([1, 2, 3]), nn.Linear(3, 3), nn.Linear(3, 1)
    with mf.Tape(grad=True) as tape:
        critic_loss = critic(x).sum()
        critic.requires_grad_(False)
        total = critic_loss + critic(generator(x)).sum()
    assert tape.gradient(total, critic.weight).tolist() == [[1, 2, 3]]
    total.backward()
    assert critic.weight.grad.tolist() == [[1, 2, 3]]
    critic.requires_grad_(True)
    total.backward()
    assert critic.weight.grad.tolist() == [[2, 4, 6]]
    critic.requires_grad_(False).zero_grad()
    assert critic.requires_grad_(True).weight.grad is None


@pytest.mark.parametrize(("first", "expected"), [(True, 101), (False, 10)])
@pytest.mark.parametrize(
    "wrap",
    [lambda f: f, mf.compile, mf.checkpoint, lambda f: mf.checkpoint(mf.checkpoint(f))],
    ids=range(4),
)
def test_freezing_inside_a_wrapped_function_holds_for_each_operation(wrap, first, expected):
    p = nn.Parameter(2.0)

    def f(x):
        a = p.requires_grad_(first) * x
        b = p.requires_grad_(not first) * x * 10
        c = p.requires_grad_(first) * x * 100
        p.requires_grad_(False)
        return a + b + c

    with mf.Tape(grad=True):
        wrap(f)(mf.tensor(1.0, requires_grad=True)).backward()
    assert p.grad == expected


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("transform", [mf.grad, mf.jacobian, lambda f: lambda p: mf.vjp(f, p)])
def test_a_derivative_by_parameters_that_only_their_module_reads_is_refused(transform, frozen):
    model = nn.Linear(3, 1).requires_grad_(not frozen)
    with pytest.raises(GradientError, match=r"does not use that argument.*tape\.gradient"):
        transform(lambda _: model(np.ones(3)).sum())(list(model.parameters()))


def test_a_parameter_may_be_an_argument_and_may_have_no_part_in_the_result():
    model = nn.Linear(2, 1)
    weight, bias = mf.grad(lambda p: p[0].sum())(list(model.parameters()))
    assert (weight.tolist(), bias.tolist()) == ([[1, 1]], [0])
    with pytest.raises(GradientError, match="does not use that argument"):
        mf.grad(lambda p: p[0].sum() + model(np.ones(2)).sum())(list(model.parameters()))


def test_a_penalty_on_the_argument_does_not_hide_that_the_module_reads_its_own_parameter():
    model = nn.Linear(2, 1)

    def loss(weight):
        return model(np.ones(2)).sum() + weight.sum()

    with pytest.raises(GradientError, match="reads a parameter directly"):
        mf.grad(loss)(model.weight)
    assert mf.grad(loss)(model.weight.detach()).tolist() == [[1, 1]]
