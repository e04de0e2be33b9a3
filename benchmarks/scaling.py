"""How differentiation grows with the size of the program, and what `checkpoint` saves.

The chain is `y = tanh(y * w)` on 16 elements, forward and backward, and its figures are per
operation: a ratio of 1 is linear growth. The deep model is 100 layers of `Linear(128, 128)` and
`tanh` on a batch of 1,024. Memory is the peak that `tracemalloc` sees above what was there before.
It is the same in every run, so it is also checked.
"""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row


def chain(operations: int) -> None:
    y = w = mf.tensor(np.ones(16, np.float32), requires_grad=True)
    with mf.Tape(grad=True):
        for _ in range(operations // 2):
            y = np.tanh(y * w)
        y.sum().backward()


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def peak(run: Callable[[], object]) -> int:
    tracemalloc.start()
    run()
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most


def rows() -> Iterator[Row]:
    large, small = partial(chain, 100_000), partial(chain, 10_000)
    times = [(seconds(large) / 100_000, seconds(small) / 10_000) for _ in range(7)]
    work, peer = "an operation in a chain of 100,000", "in a chain of 10,000"
    yield Row(f"time of {work}", peer, *np.median(times, axis=0))
    more, less = peak(large) / 100_000, peak(small) / 10_000
    assert more < 1.2 * less, "memory grows faster than the chain"
    yield Row(f"memory of {work}", peer, more, less, unit="B")

    layers = [nn.Linear(128, 128) >> np.tanh for _ in range(100)]
    segments = [nn.Sequential(*layers[start : start + 10]) for start in range(0, 100, 10)]
    x = np.ones((1024, 128), np.float32)
    gradients = []

    def step(wrap: Callable[[nn.Module], Callable[..., mf.Tensor]]) -> None:
        y = mf.tensor(x)
        with mf.Tape(grad=True) as tape:
            for segment in segments:
                y = wrap(segment)(y)
            loss = y.sum()
        found = tape.gradient(loss, nn.ModuleList(layers).parameters())
        gradients.append(found[-2].value())

    ours, plain = peak(partial(step, mf.checkpoint)), peak(partial(step, lambda f: f))
    np.testing.assert_array_equal(*gradients)
    assert ours < plain / 3, "the checkpoints keep their intermediate values"
    work = "peak memory of 100 layers in 10 checkpoints"
    yield Row(work, "no checkpoints", ours, plain, unit="B")
