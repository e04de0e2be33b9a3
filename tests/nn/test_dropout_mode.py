"""Until `train()` or `eval()`, dropout acts only while gradients are recorded."""

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.autodiff import RecordedGraph
from msgflux.nn.functional import dropout

ONES = np.ones(64, np.float32)


class ByFunction(nn.Module):
    def forward(self, x):
        return dropout(x, 0.5, self.training)


def drops(step):
    return not step(ONES).value().all()


def test_a_loaded_model_serves_what_the_trained_one_did(tmp_path):
    def build():
        return nn.Sequential(nn.Linear(64, 64), nn.Dropout(0.5), nn.Linear(64, 3))

    trained, served = build().eval(), build()
    trained.save(tmp_path / "model.safetensors")
    served.load(tmp_path / "model.safetensors")
    assert served(ONES).tolist() == trained(ONES).tolist()


@pytest.mark.parametrize("wrap", [lambda step: step, mf.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("kind", [nn.Dropout, ByFunction])
def test_the_mode_follows_the_recording_until_it_is_set(kind, wrap):
    module = kind()
    step = wrap(module)
    paused = wrap(without_grad(module))

    def modes():
        with mf.Tape():
            watched = drops(step)
        with mf.Tape(grad=True):
            return [watched, drops(step), drops(paused)]

    assert [drops(step), *modes()] == [False, False, True, False]
    module.train()
    assert [drops(step), *modes()] == [True] * 4
    module.eval()
    assert [drops(step), *modes()] == [False] * 4
    if wrap is mf.compile:
        assert "is compiled" in step.explain(ONES)
        assert "is compiled" in paused.explain(ONES)


def without_grad(module):
    def run(x):
        with mf.no_grad():
            return module(x)

    return run


@pytest.mark.parametrize("wrap", [lambda f: f, mf.compile, mf.checkpoint], ids=range(3))
def test_the_function_follows_the_recording_by_default(wrap):
    step = wrap(lambda x: dropout(x))
    assert not drops(step)
    assert set(mf.grad(lambda x: step(x).sum())(ONES)) == {0, 2}
    assert not drops(step)


@pytest.mark.parametrize("grad", [False, True])
def test_a_traced_graph_has_dropout_only_if_a_call_would(grad):
    with mf.Tape(grad=grad):
        graph = RecordedGraph.from_function(nn.Dropout(), np.ones(3))
    assert any(one.primitive.name == "dropout_mask" for one in graph.operations) == grad


def test_a_compiled_module_has_the_mode_of_the_one_inside():
    model = nn.Dropout()
    fast = mf.compile(model)

    @mf.compile
    def read(x):
        with mf.no_grad():
            return x * fast.training

    with mf.Tape(grad=True):
        assert (fast.training, read(np.ones(1)).item()) == (True, 0)
        model.train()
        assert (fast.training, read(np.ones(1)).item()) == (True, 1)
        model.eval()
        assert (fast.training, read(np.ones(1)).item()) == (False, 0)
