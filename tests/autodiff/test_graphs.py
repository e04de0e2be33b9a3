"""Recorded graphs, their nodes, and `checkpoint`."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import msgflux as mf
import msgflux.nn as nn
from msgflux.autodiff import GradEdge, GraphRecorder, Operation, Primitive, RecordedGraph
from msgflux.errors import GradientError, GraphError, ShapeError, UsageError
from msgflux.testing import check_gradients

X, W = np.array([0.5, -1.0]), np.array([2.0, 3.0])
record = GraphRecorder().record_graph


def counted_exp(runs):
    return Primitive(
        "exp",
        lambda x: runs.append(1) or np.exp(x),
        shape=lambda x: (x.shape, x.dtype),
        jvp=lambda x, dx, out: dx[0] * out,
    )


def two_outputs(exp=np.exp):
    """(x, w) -> (exp(x) * w, 2 * x)"""
    return RecordedGraph(
        [
            Operation(exp, ["x"], ["e"]),
            Operation(np.multiply, ["e", "w"], ["y"]),
            Operation(np.multiply, ["two", "x"], ["z"]),
        ],
        ["x", "w"],
        ["y", "z"],
        examples=[X, W],
        constants={"two": 2},
    )


OUTPUTS = [np.exp(X) * W, 2 * X]


def test_a_graph_runs_and_prints():
    assert_array_equal(two_outputs()(X, W), OUTPUTS)
    assert repr(two_outputs()).splitlines() == [
        "RecordedGraph(x: float64[2], w: float64[2]):",
        "  e = exp(x)",
        "  y = multiply(e, w)",
        "  z = multiply(2, x)",
        "  return y, z",
    ]


def test_tracing_keeps_only_what_the_outputs_need():
    graph = RecordedGraph.from_function(lambda x: (np.exp(x), np.tanh(x) + W)[1], X)
    assert [operation.primitive.name for operation in graph.operations] == ["tanh", "add"]
    assert_array_equal(graph(W)[0], np.tanh(W) + W)


def test_a_traced_graph_keeps_parameters_live_and_detach_in_force():
    w = nn.Parameter(W)

    def f(x):
        with mf.no_grad():
            constant = x * w
        return x * w * w.detach() + constant, x.detach()

    graph = RecordedGraph.from_function(f, X)
    w.assign([1, 10])
    x = mf.tensor(X, requires_grad=True)
    with mf.Tape(grad=True):
        sum(record(graph, [x], [y.value() for y in f(mf.tensor(X))])).sum().backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([1, 100], [0.5, -10])


def test_a_branch_on_a_value_cannot_be_traced():
    with pytest.raises(GradientError, match=r"np\.where"):
        RecordedGraph.from_function(lambda x: x if x.sum() > 0 else -x, X)


def test_linearize_and_transpose_give_the_two_modes():
    graph, dx, dw = two_outputs(), np.array([1.0, 2.0]), np.array([3.0, 4.0])
    linear = graph.linearize()
    expected = mf.jvp(graph, (X, W), (dx, dw))[1]
    assert_allclose(linear(X, W, dx, dw), expected)
    assert_allclose(linear.transpose()(X, W, dx, dw), mf.vjp(graph, X, W)[1]((dx, dw)))
    assert_allclose(linear.transpose().transpose()(X, W, dx, dw), expected)
    assert_allclose(graph.linearize([1]).transpose()(X, W, dx), [2 * dx, [0, 0]])
    assert "exp" not in repr(graph.linearize([1]))


def test_a_linear_graph_transposes_as_it_is():
    matrix = np.arange(6.0).reshape(3, 2)
    [found] = RecordedGraph.from_function(lambda x: matrix @ x[::-1], X).transpose()(np.ones(3))
    assert found.tolist() == [9, 6]


@pytest.mark.parametrize(
    "f", [np.exp, lambda x: x + 1, lambda x: x * x, lambda x: np.where(x > 0, x, 0)]
)
def test_a_graph_that_is_not_linear_does_not(f):
    with pytest.raises(GradientError, match="linearize"):
        RecordedGraph.from_function(f, X).transpose()


def test_a_graph_of_many_operations_is_one_node():
    graph, leaf = two_outputs(), mf.tensor(X, requires_grad=True)
    with mf.Tape(grad=True):
        x = leaf * 1
        y, z = record(graph, {"x": x, "w": W}, OUTPUTS, retained={"e": np.exp(X)})
        again, _ = record(graph, [x, W], OUTPUTS)
    node = y.grad_node
    assert node is z.grad_node is not again.grad_node
    assert (node.graph, node.input_keys) == (graph, ("x", "w"))
    assert node.output_keys == (y.grad_key, z.grad_key)
    assert len({y.grad_key, z.grad_key, again.grad_key}) == 3
    assert node.edges == (GradEdge(x.grad_node, x.grad_key, True), GradEdge(None, None, False))
    assert set(node.saved) == {"x", "w", "e", "y", "z"}


def test_a_single_operation_has_a_graph_too():
    x = mf.tensor(X, requires_grad=True)
    with mf.Tape(grad=True):
        node = (3 * x).grad_node
    assert node.edges == (GradEdge(None, x.grad_key, True),)
    assert node.graph(W)[0].tolist() == [6, 9]
    assert_array_equal(node.saved[node.input_keys[0]], X)
    assert not node.saved[node.input_keys[0]].flags.writeable


def test_there_is_no_node_if_no_input_requires_a_gradient():
    with mf.Tape(grad=True):
        outputs = record(two_outputs(), [X, W], OUTPUTS)
    assert [output.grad_node for output in outputs] == [None, None]
    assert_array_equal(outputs, OUTPUTS)


def test_backward_computes_only_what_was_seeded_and_not_retained():
    runs = []
    graph = two_outputs(counted_exp(runs))

    def gradient(slot, retained):
        runs.clear()
        found = mf.grad(lambda x: record(graph, [x, W], OUTPUTS, retained=retained)[slot].sum())(X)
        return found.tolist(), len(runs)

    assert gradient(0, {}) == (OUTPUTS[0].tolist(), 1)
    assert gradient(0, {"e": np.exp(X)}) == (OUTPUTS[0].tolist(), 0)
    assert gradient(1, {}) == ([2, 2], 0)


def test_a_recorded_graph_has_every_derivative():
    graph = two_outputs()

    def recorded(x, w):
        with mf.no_grad():
            outputs, retained = graph(x, w), {"e": np.exp(x)}
        return record(graph, [x, w], outputs, retained=retained)

    check_gradients(recorded, X, W)


def graph_of(*operations, inputs=("x",), outputs=("y",), examples=(X,)):
    return RecordedGraph(operations, inputs, outputs, examples=examples)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: graph_of((np.exp, "e", "y"), (np.exp, "x", "e")), GraphError, "'e'.*after those"),
        (lambda: graph_of((np.exp, "x", "x")), GraphError, "'x' names two values"),
        (lambda: graph_of((np.exp, "x", "yz")), GraphError, "1 outputs.*2 keys"),
        (lambda: graph_of((np.add, "x", "y")), GraphError, "add cannot take the operands"),
        (lambda: graph_of((np.exp, "xx", "y")), GraphError, "exp cannot take the operands"),
        (lambda: graph_of((np.exp, "x", "z")), GraphError, "output uses the key 'y'"),
        (lambda: graph_of(outputs=()), GraphError, "at least one output"),
        (lambda: graph_of(examples=()), GraphError, "1 input keys, but 0 examples"),
        (lambda: graph_of((np.sum, "x", "y")), UsageError, "from_function"),
        (
            lambda: RecordedGraph.from_primitive(np.add, X, np.ones(3)),
            ShapeError,
            r"\(2,\), \(3,\)",
        ),
        (lambda: RecordedGraph.from_function(lambda x: None, X), GraphError, "no tensor"),
        (lambda: two_outputs().linearize([2]), GraphError, "no output slot 2"),
        (lambda: two_outputs()(X), GraphError, "2 inputs, but got 1"),
        (lambda: record(two_outputs(), [X], OUTPUTS), GraphError, "2 inputs, but got 1"),
        (lambda: record(two_outputs(), [X, W], OUTPUTS[:1]), GraphError, "2 outputs, but got 1"),
        (lambda: record(two_outputs(), {"w": W, "x": X}, OUTPUTS), GraphError, "in that order"),
        (lambda: record(two_outputs(), [X, W], X), UsageError, "not ndarray"),
        (
            lambda: record(two_outputs(), [X, W], [X, W[:1]]),
            ShapeError,
            r"'z' must be float64\[2\]",
        ),
        (lambda: record(two_outputs(), [X, W], OUTPUTS, retained={"q": X}), GraphError, "'q'"),
    ],
)
def test_a_wrong_graph_or_invocation_is_explained(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize("lazy", [False, True])
def test_a_checkpoint_gives_the_same_gradients_and_runs_hooks_once(lazy):
    model, hooked = nn.Sequential(nn.Linear(2, 8), np.tanh, nn.Dropout(), nn.Linear(8, 1)), []
    model[0].register_forward_pre_hook(lambda *_: hooked.append(1))
    state, found = model.state_dict(), []
    for f in (model, mf.checkpoint(model), mf.checkpoint(mf.checkpoint(model))):
        mf.manual_seed(1)
        model.load_state_dict(state)
        with mf.Tape(grad=True, lazy=lazy) as tape:
            y = f(X)
        model[0].weight.assign(np.zeros((8, 2)))
        found.append([y.tolist(), *(g.tolist() for g in tape.gradient(y, model.parameters()))])
    assert found[0] == found[1] == found[2]
    assert len(hooked) == 3


def test_a_checkpoint_retains_nothing(no_collector):
    seen = []
    spy = Primitive(
        "spy",
        lambda x: seen.append(weakref.ref(x.base)) or x,
        shape=lambda x: (x.shape, x.dtype),
        jvp=lambda x, dx, out: dx[0],
    )
    x = mf.tensor(X, requires_grad=True)
    with mf.Tape(grad=True):
        y = mf.checkpoint(lambda x: np.exp(spy(np.exp(x))))(x)
    assert [reference() for reference in seen] == [None]
    assert list(y.grad_node.saved) == list(y.grad_node.input_keys)
    assert y.grad_node.edges == (GradEdge(None, x.grad_key, True),)


def test_a_checkpointed_function_may_branch_nest_and_leak():
    leaked = []

    def f(x, *, label):
        leaked.append(x * x)
        y = mf.grad(lambda z: np.tanh(z * x).sum())(x)
        return {"y": y if x.sum() < 0 else -y, "label": label, "fixed": x.detach()}

    def total(x, wrap):
        result = wrap(f)(x, label="a")
        assert (result["label"], result["fixed"].requires_grad) == ("a", False)
        return (result["y"] + leaked.pop()).sum()

    assert_allclose(mf.grad(total)(X, mf.checkpoint), mf.grad(total)(X, lambda f: f))


def test_a_checkpoint_has_every_derivative():
    check_gradients(mf.checkpoint(lambda x, w: (np.tanh(x * w) * x, counted_exp([])(w))), X, W)


def test_a_checkpoint_refuses_async_functions():
    async def f(x): ...

    with pytest.raises(UsageError, match="async"):
        mf.checkpoint(f)
