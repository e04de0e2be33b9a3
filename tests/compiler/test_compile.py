import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import msgflux as mf
import msgflux.nn as nn
from msgflux.autodiff import Primitive, custom_vjp
from msgflux.errors import GradientError, OutOfRangeError, UsageError
from tests.support import Witness
from tests.support.programs import random_program

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
SCALE = 2.0


def mlp(p=0.0):
    mf.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(p), nn.Linear(8, 3))


def agree(compiled, eager, *args):
    """Twice, since the first call traces and the second uses the cache."""
    assert "is compiled" in compiled.explain(*args)
    for _ in range(2):
        assert_allclose(compiled(*args).value(), eager(*args).value(), rtol=1e-6)


def gradients(f, model, *args, **options):
    model.zero_grad()
    with mf.Tape(grad=True, **options):
        loss = (f(*args) ** 2).sum()
    loss.backward()
    return [p.grad for p in model.parameters()]


def assert_all_close(found, expected, **tolerance):
    for a, b in zip(found, expected, strict=True):
        if b is None:
            assert a is None
        else:
            assert a.dtype == b.dtype
            assert_allclose(a, b, **(tolerance or {"rtol": 1e-5, "atol": 1e-7}))


class Scaled(nn.Module):
    gain = 1.0

    def __init__(self):
        self.register_buffer("mean", np.zeros(4, np.float32))
        self.register_buffer("kind", "plain")
        self.register_buffer("steps", 1)
        self.shift = 0.0

    def forward(self, x):
        x = (mf.tensor(0.0, np.float32) + x - self.mean * 2) * self.steps * self.gain + self.shift
        return x if self.kind == "plain" else -x


@pytest.mark.parametrize("seed", range(40))
def test_agrees_with_eager_on_random_programs(seed):
    program = random_program(seed)
    compiled, inputs = mf.compile(program.compilable()), program.inputs
    before = [x.copy() for x in inputs]
    for argnums in [(0, 1, 2), (1,)]:
        value, expected = mf.value_and_grad(program, argnums)(*inputs)
        found = mf.value_and_grad(compiled, argnums)(*inputs)
        assert_all_close([found[0], *found[1]], [value, *expected], rtol=1e-9, atol=1e-11)
    assert_allclose(compiled(*inputs).value(), value, rtol=1e-9, atol=1e-11)
    assert "def backward" in compiled.source(*inputs)
    assert_all_close(inputs, before, rtol=0)


@pytest.mark.parametrize("seed", range(8))
def test_forward_mode_and_second_derivatives(seed):
    program = random_program(seed)
    inputs = program.inputs

    def derivatives(f):
        return [mf.jvp(f, inputs, inputs)[1], mf.jvp(mf.grad(f), inputs, inputs)[1]]

    compiled = mf.compile(program.compilable())
    assert "is compiled" in compiled.explain(*inputs)
    assert_all_close(derivatives(compiled), derivatives(program), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("lazy", [False, True])
def test_one_entry_and_one_node(lazy):
    model = mlp()
    compiled = mf.compile(model)
    for _ in range(2):
        with mf.Tape(grad=True, lazy=lazy) as tape:
            y = compiled(X)
        assert [entry.path for entry in tape.entries] == [""]
        assert [edge.node for edge in y.grad_node.edges] == [None] * 5  # X and four parameters
        assert_all_close(gradients(compiled, model, X, lazy=lazy), gradients(model, model, X))


def test_an_entry_names_the_arguments_of_the_step():
    with mf.Tape() as tape:
        mf.compile(lambda secret: secret + 1)(X)
    assert [spec.name for spec in tape.entries[0].inputs] == ["secret"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, int])
@pytest.mark.parametrize("shape", [(4,), (1, 4), (3, 4), (1, 1, 4)])
def test_linear_and_relu_equal_eager_exactly(shape, dtype):
    model = nn.Sequential(nn.ReLU(), nn.Linear(4, 5), nn.ReLU())
    x = np.random.default_rng(0).normal(0, 3, shape).astype(dtype)
    assert_array_equal(mf.compile(model)(x).value(), model(x).value(), strict=True)


def test_keeps_state_keys_and_paths():
    model = nn.Sequential(mlp(), nn.ReLU())
    keys = list(model.state_dict())
    model[0] = mf.compile(model[0])
    assert list(model.state_dict()) == keys
    with mf.Tape() as tape:
        model(X)
    assert [entry.path for entry in tape.entries] == ["", "0", "1"]


def test_backward_can_be_repeated_after_an_update():
    model = mlp()
    expected = gradients(model, model, X)
    x = X.copy()
    with mf.Tape(grad=True) as tape:
        loss = (mf.compile(model)(x) ** 2).sum()
    x[:] = 0
    model[3].weight.assign(np.zeros((3, 8)))
    for _ in range(2):
        found = tape.gradient(loss, list(model.parameters()))
        assert_all_close([one.value() for one in found], expected)


def test_parameters_and_children_stay_live():
    model = mlp()
    compiled = mf.compile(model)
    model[0].requires_grad_(False)
    changes = [
        lambda: None,
        lambda: model[0].requires_grad_(True),
        lambda: model[3].requires_grad_(False),
        lambda: model[0].weight.assign(np.full((8, 4), 0.1)),
        lambda: setattr(model[0], "bias", nn.Parameter(np.ones(8, np.float32))),
        lambda: model.__setitem__(1, nn.Sigmoid()),
        lambda: model.append(nn.Linear(3, 2)),
        lambda: setattr(compiled, "step", model),
    ]
    for change in changes:
        change()
        agree(compiled, model, X)
        assert_all_close(gradients(compiled, model, X), gradients(model, model, X))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.mean.fill(3),
        lambda m: setattr(m, "mean", np.ones(4, np.float32)),
        lambda m: setattr(m, "kind", "negated"),
        lambda m: m.load_state_dict({**m.state_dict(), "steps": 5}),
        lambda m: setattr(m, "shift", 1.0),
        lambda m: setattr(m, "gain", 3.0),
    ],
)
def test_buffers_and_attributes_stay_live(change):
    module = Scaled()
    compiled = mf.compile(module)
    agree(compiled, module, X)
    before = compiled(X).value()
    change(module)
    agree(compiled, module, X)
    assert not np.allclose(compiled(X).value(), before)


def test_what_a_function_closes_over_stays_live(monkeypatch):
    layer, offset, config = nn.Linear(4, 3), np.zeros(3, np.float32), SimpleNamespace(power=1)

    def f(x):
        return (x @ layer.weight.T + offset * SCALE) ** config.power

    compiled = mf.compile(f)
    agree(compiled, f, X)
    offset += 1
    agree(compiled, f, X)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    agree(compiled, f, X)
    config.power = 2
    agree(compiled, f, X)
    layer.weight = nn.Parameter(np.ones((3, 4), np.float32))
    agree(compiled, f, X)
    layer = nn.Linear(4, 3)
    agree(compiled, f, X)


def test_dropout_draws_as_eager_does_and_follows_the_mode():
    model = mlp(0.5).train()

    def f(x):
        model(x)  # unused, but it moves the stream along
        return model(x) - 2 * model(x)

    def draws(g):
        mf.manual_seed(1)
        return [g(X).value(), g(X).value(), *gradients(g, model, X)]

    compiled = mf.compile(f)
    found = draws(compiled)
    assert_all_close(found, draws(f))
    assert not np.allclose(found[0], found[1])
    model.eval()
    agree(compiled, f, X)
    model.train()
    assert_all_close(draws(compiled), found)


def test_traces_once_for_each_signature_into_a_bounded_cache():
    traces = []
    counted = Primitive("counted", np.copy, shape=lambda x: traces.append(x) or (x.shape, x.dtype))

    @mf.compile
    def f(x, factor=1):
        return counted(x) * factor

    for _ in range(2):
        assert f(np.arange(3)).tolist() == [0, 1, 2]
        assert f(np.ones(3, int)).tolist() == [1, 1, 1]
        assert f(np.arange(2)).tolist() == [0, 1]
        assert f(np.arange(2), factor=1).dtype == int
        assert f(np.arange(2), factor=1.0).dtype == float
    assert len(traces) == 4
    for length in range(4, 40):
        f(np.arange(length))
    f(np.arange(3))
    assert len(traces) == 41


def test_a_repeated_call_still_notices_what_differs():
    model = mlp()
    compiled = mf.compile(model)
    for x in (X, X[:1], X.astype(float), mf.tensor(X), X.tolist()):
        agree(compiled, model, x)
        assert compiled(x).dtype == model(x).dtype
    agree(compiled, model, X)
    assert_all_close(
        [mf.grad(lambda x: (compiled(X) * x).sum())(1.0)], [np.float64(model(X).value().sum())]
    )
    with compiled.register_forward_hook(lambda *_: "hooked"):
        assert compiled(X) == "hooked"


def test_nested_arguments_and_results():
    w = nn.Parameter([1.0, 2.0])

    @mf.compile
    def f(batch, *, name):
        y = batch["x"][0] * w
        return {"y": y, "rest": [y.detach(), batch["x"][1] + 1, y.argmax()], "name": name}

    for x in (np.ones(2), np.full(2, 3.0)):
        with mf.Tape(grad=True) as tape:
            result = f({"x": [x, x]}, name="a")
            loss = (result["y"] * result["rest"][0]).sum()
        assert result["name"] == "a"
        assert not any(one.requires_grad for one in result["rest"])
        assert_allclose(tape.gradient(loss, [w])[0].value(), x * x * [1, 2])


def test_an_output_without_a_cotangent_adds_nothing():
    a, b = nn.Parameter([0.0]), nn.Parameter([2.0])
    with mf.Tape(grad=True):
        _, y = mf.compile(lambda: (np.sqrt(a), b * b))()
    y.backward()
    assert a.grad is None
    assert b.grad == 4


def test_a_gradient_is_not_lost_silently():
    compiled = mf.compile(mlp())
    compiled(X)
    early = compiled(X)
    with mf.no_grad():
        constant = compiled(X)
    with mf.Tape(grad=True):
        assert not (constant * 2).requires_grad
        with pytest.raises(GradientError, match="outside any gradient tape"):
            early * 2


@pytest.mark.parametrize("f", [lambda x: x, lambda x: x.T, lambda x: x[::-1], lambda x: x + 0])
def test_results_share_no_memory_with_arguments_or_later_calls(f):
    compiled = mf.compile(f)
    for _ in range(2):
        x = X.copy()
        y = compiled(x)
        x[:] = 9
        compiled(x)
        assert_array_equal(y.value(), f(X))


def test_a_buffer_with_a_view_is_not_reused():
    def f(x):
        y = x * 2
        view = y[::-1]
        return np.exp(y) + view

    agree(mf.compile(f), f, mf.tensor(X))


def test_a_hook_added_later_runs():
    model, seen = mlp(), []
    models = {"model": model}
    compiled = mf.compile(lambda x: models.get("model")(x))
    agree(compiled, model, X)
    plain = compiled(X).value()
    with model[1].register_forward_hook(lambda m, args, kwargs, y: seen.append(y.value()) or y * 0):
        for _ in range(2):
            assert_allclose(compiled(X).value()[0], model[3].bias.value())
    assert len(seen) == 2
    with mf.Tape() as tape:
        assert_array_equal(compiled(X).value(), plain)
    assert len(tape.entries) == 1


def test_a_hook_leaves_the_result_a_tensor():
    step = nn.Lambda(np.negative)
    with step.register_forward_hook(lambda *_: None):
        assert type(mf.compile(step)(X)) is mf.Tensor


def test_an_external_module_is_really_called():
    calls = []
    outside = nn.Lambda(lambda x: calls.append(x.value()) or x, external=True)
    compiled = mf.compile(nn.Sequential(nn.Tanh(), outside))
    compiled(X), compiled(X)
    assert len(calls) == 2
    with pytest.raises(UsageError, match="runs eagerly"):
        compiled.source(X)


def test_labels_are_inputs_and_are_checked():
    model, table = mlp(), nn.Embedding(3, 2)

    def loss(x, labels, unused):
        table(unused)
        return nn.functional.cross_entropy(model(x), labels)

    compiled, good = mf.compile(loss), np.array([0, 1])
    agree(compiled, loss, X, good, good)
    agree(compiled, loss, X, good + 1, good)
    for bad in (good + 2, good - 1):
        with pytest.raises(OutOfRangeError, match="label"):
            compiled(X, bad, good)
        with pytest.raises(OutOfRangeError, match="index"):
            compiled(X, good, bad)


def test_users_rules_checkpoints_and_nesting():
    cube = custom_vjp(
        lambda x: x**3,
        lambda g, out, x: g * 3 * x * x if x.any() else g * 0,
        shape=lambda x: (x.shape, x.dtype),
    )
    double = Primitive(
        "double", lambda x: 2 * x, shape=lambda x: (x.shape, x.dtype), jvp=lambda x, d, y: 2 * d[0]
    )
    model = mlp()
    inner = mf.compile(np.sin)

    def f(x):
        return cube(double(inner(mf.checkpoint(model)(x)))) + mf.grad(lambda y: (y * y).sum())(
            model(x)
        )

    assert_all_close(gradients(mf.compile(f), model, X), gradients(f, model, X))
    compiled = mf.checkpoint(mf.compile(model))
    assert_all_close(gradients(compiled, model, X), gradients(model, model, X))


def test_source_drops_dead_and_repeated_operations():
    def f(x):
        np.cos(x)
        return np.tanh(x[:, 1:]) + np.tanh(x[:, 1:])

    forward = mf.compile(f).source(X).partition("def backward")[0]
    assert (forward.count("cos"), forward.count("tanh"), forward.count("getitem")) == (0, 1, 1)


def test_users_text_stays_out_of_the_source():
    text = "marker'\n)"
    odd = Primitive(text, lambda x, **_: x + 1, shape=lambda x, **_: (x.shape, x.dtype))
    module = nn.Lambda(lambda batch: odd(batch[text], **{text: text}))
    module.name = text
    setattr(module, text, text)
    compiled = mf.compile(module)
    for _ in range(2):
        assert_array_equal(compiled({text: X}).value(), X + 1)
    assert "marker" not in compiled.source({text: X})


def test_decorates_a_method():
    class Gate(nn.Module):
        def __init__(self, value):
            self.weight = nn.Parameter(value)

        @mf.compile
        def forward(self, x):
            return x * self.weight

    assert [Gate(value)(np.ones(())).item() for value in (2.0, 3.0)] == [2, 3]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_uses_its_own_weights(clone):
    compiled = mf.compile(mlp())
    before = compiled(X).value()
    other = clone(compiled)
    other.step[3].weight.assign(np.zeros((3, 8)))
    agree(other, other.step, X)
    assert_array_equal(compiled(X).value(), before)


def test_threads_share_one_compiled_function():
    def f(x):
        return np.tanh(np.exp(x * 0.5) * x + 1).sum()

    compiled, start = mf.grad(mf.compile(f)), threading.Barrier(4)

    def work(index):
        x = np.full(2000 + index % 2, index / 4)
        expected = mf.grad(f)(x)
        start.wait()
        for _ in range(30):
            assert_allclose(compiled(x), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.anyio
async def test_acall():
    model, threads = mlp(), []
    compiled = mf.compile(model)
    with mf.Tape(grad=True) as tape:
        y = await compiled.acall(X)
    assert len(tape.entries) == 1
    assert y.requires_grad
    assert_allclose(y.value(), model(X).value())

    async def hook(module, args, kwargs, output):
        return output * 0

    model.register_forward_hook(hook)
    assert not (await compiled.acall(X)).value().any()
    await mf.compile(lambda x: threads.append(threading.current_thread()) or x).acall(X)
    assert threads != [threading.current_thread()]


def test_refusals():
    async def waits(x):
        return x

    with pytest.raises(UsageError, match="is async"):
        mf.compile(waits)
    with pytest.raises(UsageError, match="not int"):
        mf.compile(3)


def test_a_list_of_rows_runs_eagerly_unless_it_is_stacked():
    layer = nn.Linear(4, 1)
    assert "np.stack" in mf.compile(layer).explain([*X])
    assert_array_equal(mf.compile(layer)([*X]).value(), layer([*X]).value())
    agree(mf.compile(nn.Sequential(np.stack, layer)), layer, [*X])


def test_attributes_reach_the_step():
    module = Scaled()
    compiled = mf.compile(module)
    compiled.shift, compiled.training = 2.0, False
    compiled.register_buffer("scale", 3)
    assert (module.shift, module.training, compiled.shift) == (2.0, False, 2.0)
    assert compiled.state_dict().keys() == module.state_dict().keys() >= {"scale"}
    agree(compiled, module, X)
    del compiled.shift
    assert not hasattr(module, "shift")


def test_observers_never_see_a_trace():
    near, everywhere = Witness(), Witness()
    with mf.register_global_hooks(everywhere), mf.ExecutionContext(hooks=[near]):
        mf.compile(mlp())(X)
    assert len(near.ended) == len(everywhere.ended) == 1


def test_explain_and_a_failed_trace_draw_nothing():
    dropout = nn.Dropout().train()

    def f(x):
        y = dropout(x)
        return y if y.sum() > 0 else -y

    mf.manual_seed(0)
    expected = f(X)
    mf.manual_seed(0)
    mf.compile(dropout).explain(X)
    assert_array_equal(mf.compile(f)(X).value(), expected.value())


@pytest.mark.anyio
async def test_acall_runs_a_users_aforward():
    class Twins(nn.Module):
        def forward(self, x):
            return x + 1

        async def aforward(self, x):
            return x + 2

    compiled = mf.compile(nn.Sequential(Twins()))
    agree(compiled, lambda x: mf.tensor(x + 1), X)
    assert_array_equal((await compiled.acall(X)).value(), X + 2)


USES_OF_A_LAYERS_OUTPUT = {
    "spent": lambda h: nn.functional.relu(h),
    "read again": lambda h: nn.functional.relu(h) + h,
    "viewed": lambda h: (view := h.T, nn.functional.relu(h) + view.T)[1],
    "saved for backward": lambda h: np.sin(h) + nn.functional.relu(h),
    "sharing its cotangent": lambda h: (nn.functional.relu(h) + nn.functional.relu(-h)) * 2,
    "summed": lambda h: nn.functional.relu(h.sum(0) + h.T.sum(1)),
}


@pytest.mark.parametrize("use", USES_OF_A_LAYERS_OUTPUT)
@pytest.mark.parametrize(("rows", "width"), [(3, 5), (300, 64), (4100, 5)])
def test_only_what_nothing_else_reads_is_overwritten(rows, width, use):
    layer = nn.Linear(4, width, dtype=np.float64)
    x = np.random.default_rng(0).normal(size=(rows, 4))

    def f(x):
        return USES_OF_A_LAYERS_OUTPUT[use](layer(x))

    compiled = mf.compile(f)
    assert_allclose(compiled(x).value(), f(x).value(), atol=1e-9)
    seed = np.random.default_rng(1).normal(size=f(x).shape)
    found = []
    for function in (f, compiled):
        with mf.Tape(grad=True) as tape:
            y = function(x)
        for _ in range(2):  # the second pass needs the saved values and the seed as they were
            grads = tape.gradient(y, layer.parameters(), seed)
        found.append([y.value(), *(grad.value() for grad in grads)])
    assert_all_close(*found, atol=1e-7)


@pytest.mark.parametrize("wrap", [lambda f: f, mf.compile], ids=["eager", "compiled"])
def test_a_lone_zero_in_a_product_does_not_wipe_out_a_nan(wrap):
    zero, column = np.zeros((1, 1), np.float32), np.array([[np.nan], [1]], np.float32)
    for x, weight in [(zero, column), (column, zero)]:
        layer = nn.Linear(1, len(weight))
        layer.load_state_dict({"weight": weight, "bias": np.zeros(len(weight), np.float32)})
        assert_array_equal(wrap(layer)(x).value().ravel(), [np.nan, 0])
        product = wrap(lambda a, b: a @ b.T)(mf.tensor(x), weight)
        assert_array_equal(product.value().ravel(), [np.nan, 0])


def test_an_input_that_a_lazy_tape_has_not_computed_yet():
    model = mlp()
    with mf.Tape(lazy=True) as tape:
        x = mf.tensor(X) * 2
    assert tape.pending == 1
    assert_all_close(gradients(mf.compile(model), model, x), gradients(model, model, X * 2))
