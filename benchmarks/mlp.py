"""Training a network of `Linear`, `ReLU` and `Linear`, in float32 on one thread.

A step is the forward pass, the cross-entropy, the backward pass and Adam's update. The small
network is 64-64-10 at batch 32, and the large one 784-1024-10 at batch 256. All sides start
from the same weights, and their first 10 losses are checked to agree. PyTorch runs eagerly, with
`torch.optim.Adam` as it comes. `mf.compile` covers the model and the loss, and the optimizer stays
eager; `jax.jit` covers the whole step, and may reuse its buffers. Each figure is the best of 30 to
150 interleaved runs of several steps.

Also printed: the other pairs of mode and peer, and one row served with no tape. PyTorch serves it
inside `inference_mode`, which is entered outside the timing.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row, race
from benchmarks._numeric import COMPILED, EAGER, JAX, TORCH, against_peers, repeated, use_one_core
from msgflux.optim import Adam

Sizes = tuple[int, int, int]
Batches = list[tuple[np.ndarray, np.ndarray]]
Step = Callable[[], float]

SMALL, LARGE = (64, 64, 10), (784, 1024, 10)


def our_model(sizes: Sizes) -> nn.Module:
    mf.manual_seed(0)
    return nn.Sequential(nn.Linear(*sizes[:2]), nn.ReLU(), nn.Linear(*sizes[1:]))


def torch_model(sizes: Sizes) -> torch.nn.Module:
    layers = torch.nn.Linear(*sizes[:2]), torch.nn.ReLU(), torch.nn.Linear(*sizes[1:])
    model = torch.nn.Sequential(*layers)
    weights = our_model(sizes).named_parameters()
    model.load_state_dict({name: torch.tensor(weight.value()) for name, weight in weights})
    return model


def jax_weights(sizes: Sizes) -> list[jax.Array]:
    return [jnp.array(weight.value().T) for weight in our_model(sizes).parameters()]


def jax_model(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    w1, b1, w2, b2 = weights
    return jax.nn.relu(x @ w1 + b1) @ w2 + b2


def our_step(sizes: Sizes, batches: Batches, *, compiled: bool = False) -> Step:
    model, supply = our_model(sizes), itertools.cycle(batches)
    optimizer = Adam(model.parameters())

    def loss_of(x: np.ndarray, labels: np.ndarray) -> mf.Tensor:
        return nn.functional.cross_entropy(model(x), labels)

    run = mf.compile(loss_of) if compiled else loss_of

    def step() -> float:
        optimizer.zero_grad()
        with mf.Tape(grad=True) as tape:
            loss = run(*next(supply))
        tape.backward(loss)
        optimizer.step()
        return loss.item()

    return step


def torch_step(sizes: Sizes, batches: Batches) -> Step:
    model = torch_model(sizes)
    supply = itertools.cycle([tuple(map(torch.tensor, batch)) for batch in batches])
    optimizer = torch.optim.Adam(model.parameters())

    def step() -> float:
        x, labels = next(supply)
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def jax_step(sizes: Sizes, batches: Batches) -> Step:
    def loss_of(weights: list[jax.Array], x: jax.Array, labels: jax.Array) -> jax.Array:
        scores = jax.nn.log_softmax(jax_model(weights, x))
        return -jnp.take_along_axis(scores, labels[:, None], 1).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, x: jax.Array, labels: jax.Array) -> tuple[Any, jax.Array]:
        weights, means, squares, count = state
        loss, grads = jax.value_and_grad(loss_of)(weights, x, labels)
        count += 1
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, grads)
        weights = [
            w - 1e-3 * m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)
            for w, m, v in zip(weights, means, squares, strict=True)
        ]
        return (weights, means, squares, count), loss

    weights, supply = jax_weights(sizes), itertools.cycle(jax.device_put(batches))
    means, squares = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    state = weights, means, squares, jnp.zeros(())

    def step() -> float:
        nonlocal state
        state, loss = update(state, *next(supply))
        return loss.item()  # ready only when the whole step is

    return step


def training(sizes: Sizes, batch: int, steps: int, repeats: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    batches = [
        (rng.standard_normal((batch, sizes[0]), np.float32), rng.integers(sizes[2], size=batch))
        for _ in range(8)
    ]
    sides = {
        EAGER: our_step(sizes, batches),
        COMPILED: our_step(sizes, batches, compiled=True),
        TORCH: torch_step(sizes, batches),
        JAX: jax_step(sizes, batches),
    }
    losses = {name: [step() for _ in range(10)] for name, step in sides.items()}
    for name, found in losses.items():
        np.testing.assert_allclose(found, losses[TORCH], 1e-3, err_msg=name)

    return race({name: repeated(step, steps) for name, step in sides.items()}, steps, repeats)


def serving(sizes: Sizes, calls: int = 200) -> dict[str, float]:
    x = np.random.default_rng(0).standard_normal((1, sizes[0]), np.float32)
    jitted, weights, jax_x = jax.jit(jax_model), jax_weights(sizes), jnp.array(x)
    sides = {
        EAGER: partial(our_model(sizes).eval(), x),
        COMPILED: partial(mf.compile(our_model(sizes).eval()), x),
        TORCH: partial(torch_model(sizes).eval(), torch.tensor(x)),
        JAX: lambda: jitted(weights, jax_x).block_until_ready(),
    }
    with torch.inference_mode():
        expected = sides[TORCH]().numpy()
        for name, run in sides.items():
            found = np.asarray(run())
            np.testing.assert_allclose(found, expected, 1e-4, 1e-6, err_msg=name, strict=True)
        return race({name: repeated(run, calls) for name, run in sides.items()}, calls, 150)


def rows() -> Iterator[Row]:
    use_one_core()
    small = training(SMALL, batch=32, steps=16, repeats=150)
    on_page = {(EAGER, TORCH), (COMPILED, TORCH), (COMPILED, JAX)}
    yield from against_peers("a small Adam step", small, on_page)
    large = training(LARGE, batch=256, steps=3, repeats=30)
    yield from against_peers("a large Adam step", large, {(EAGER, TORCH)})
    yield from against_peers("one row through the small network", serving(SMALL))
