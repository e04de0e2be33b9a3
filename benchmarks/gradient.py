"""The gradient of a long chain of tiny operations, where overhead is all that counts.

The function is 100 rounds of `y = tanh(y * w + w)` on 16 float32 elements, summed, and the gradient
is with respect to `w`. Every side has one thread, and their gradients are checked to agree. Tracing
and compiling happen before the timing. Each figure is the best of 200 interleaved runs of 3
gradients.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

import msgflux as mf
from benchmarks import Row, race
from benchmarks._numeric import COMPILED, EAGER, JAX, TORCH, against_peers, repeated, use_one_core

CALLS = 3


def chain(tanh: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    def function(w: Any, y: Any) -> Any:
        for _ in range(100):
            y = tanh(y * w + w)
        return y.sum()

    return function


def rows() -> Iterator[Row]:
    use_one_core()
    w, y = np.random.default_rng(0).uniform(0.2, 0.9, (2, 16)).astype(np.float32)
    torch_chain = chain(torch.tanh)
    torch_w, torch_y = torch.tensor(w, requires_grad=True), torch.tensor(y)
    jitted, jax_w, jax_y = jax.jit(jax.grad(chain(jax.numpy.tanh))), *jax.device_put((w, y))
    sides = {
        EAGER: partial(mf.grad(chain(np.tanh)), w, y),
        COMPILED: partial(mf.grad(mf.compile(chain(np.tanh))), w, y),
        TORCH: lambda: torch.autograd.grad(torch_chain(torch_w, torch_y), torch_w)[0],
        JAX: lambda: jitted(jax_w, jax_y).block_until_ready(),
    }
    expected = sides[TORCH]().numpy()
    for name, run in sides.items():
        np.testing.assert_allclose(np.asarray(run()), expected, 1e-4, err_msg=name, strict=True)

    times = race({name: repeated(run, CALLS) for name, run in sides.items()}, CALLS)
    yield from against_peers("the gradient of the chain", times)
