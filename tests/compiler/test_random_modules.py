"""Random modules whose state, settings and surroundings change between calls."""

import os
import random
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import msgflux as mf
import msgflux.nn as nn

SURROUNDINGS = {"scale": 1.0}


class Plain(nn.Module):
    gain = 1.0

    def __init__(self, step, other):
        self.step, self.others = step, [other]
        self.config, self.flip = SimpleNamespace(shift=0.0), False
        self.register_buffer("mean", np.zeros(3))

    def forward(self, x):
        x = self.step(x - self.mean) * self.gain
        for other in self.others:
            x = x + other(x) * SURROUNDINGS["scale"] + self.config.shift
        return -x if self.flip else x


class ByName(Plain):
    def forward(self, x):
        return getattr(self, "extra", self.step)(x) * float(os.environ["SCALE"])


class Counting(Plain):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) / self.calls


class Branching(Plain):
    def forward(self, x):
        return super().forward(x) if x.sum() > 0 else self.step(x)


def random_module(rng, kinds, depth=3):
    if depth == 0 or rng.random() < 0.2:
        layers = [nn.Linear(3, 3, dtype=np.float64), nn.LayerNorm(3, dtype=np.float64)]
        return rng.choice([*layers, nn.Dropout(0.3), nn.Tanh(), nn.Lambda(np.sin)])
    return rng.choice(kinds)(*(random_module(rng, kinds, depth - 1) for _ in range(2)))


def change(rng, root, kinds, monkeypatch):
    module, number = rng.choice(list(root.modules())), rng.uniform(0.5, 1.5)
    new = random_module(rng, kinds, 1)
    changes = [
        lambda: module.train(number > 1),
        lambda: module.requires_grad_(number > 1),
        lambda: [p.assign(p.value() * number) for p in module.parameters()],
        lambda: monkeypatch.setitem(SURROUNDINGS, "scale", number),
        lambda: monkeypatch.setattr(Plain, "gain", number),
        lambda: monkeypatch.setenv("SCALE", str(number)),
        lambda: setattr(module, "forward", np.cos),
    ]
    if isinstance(module, Plain):
        changes += 2 * [
            lambda: setattr(module, rng.choice(["step", "extra"]), new),
            lambda: setattr(module, rng.choice(["gain", "flip"]), number * (number > 1)),
            lambda: setattr(module.config, "shift", number),
            lambda: module.others.append(new),
            lambda: module.mean.fill(number),
        ]
    if isinstance(module, nn.Sequential):
        changes += [lambda: module.insert(0, new), module.reverse]
    if isinstance(module, nn.Dropout):
        changes += 4 * [lambda: setattr(module, "p", number / 2)]
    if Counting in kinds:
        changes.append(lambda: module.register_forward_hook(lambda *call: call[-1] * number))
    rng.choice(changes)()


def results(seed, kinds, wrap, monkeypatch):
    rng, found = random.Random(seed), []
    mf.manual_seed(seed)
    monkeypatch.setenv("SCALE", "1")
    root = Plain(random_module(rng, kinds), nn.Linear(3, 3, dtype=np.float64))
    run = wrap(root)
    for _ in range(12):
        rows = rng.choice([1, 2])
        x = mf.tensor([[rng.gauss() for _ in range(3)] for _ in range(rows)], requires_grad=True)
        found.append(run(x).value())
        root.zero_grad()
        with mf.Tape(grad=True):
            loss = (run(x) ** 2).sum()
        loss.backward()
        found += [x.grad, *(np.nan if p.grad is None else p.grad for p in root.parameters())]
        if run is not root and Counting not in kinds:
            assert "is compiled" in run.explain(x)
        change(rng, root, kinds, monkeypatch)
    return found


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(
    "kinds",
    [[Plain, nn.Sequential], [*[Plain, nn.Sequential] * 3, ByName, Counting, Branching]],
    ids=["plain", "any"],
)
def test_compiled_equals_eager(seed, kinds):
    found = []
    for wrap in (mf.compile, lambda module: module):
        with pytest.MonkeyPatch.context() as monkeypatch:
            found.append(results(seed, kinds, wrap, monkeypatch))
    for compiled, eager in zip(*found, strict=True):
        assert_allclose(compiled, eager, rtol=1e-7, atol=1e-9)
