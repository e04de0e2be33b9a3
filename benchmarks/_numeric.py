"""What the numeric benchmarks share: one core for every library, and one layout of rows."""

import itertools
import os
from collections.abc import Callable, Container, Iterator, Mapping

import jax
import torch

from benchmarks._measure import Row

EAGER, COMPILED = "eager", "compiled"
TORCH, JAX = "PyTorch", "jax.jit"


def use_one_core() -> None:
    """Call this before any work. XLA sizes its pool by the cores that the process may use."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["PJRT_NPROC"] = "1"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # faster, with nothing to overlap
    torch.set_num_threads(1)


def repeated(run: Callable[[], object], times: int) -> Callable[[], None]:
    def loop() -> None:
        for _ in range(times):
            run()

    return loop


def against_peers(
    work: str, times: Mapping[str, float], on_page: Container[tuple[str, str]] = ()
) -> Iterator[Row]:
    """A row for each of our modes and each peer. `on_page` holds such pairs."""
    for peer, mode in itertools.product((TORCH, JAX), (EAGER, COMPILED)):
        shown = (mode, peer) in on_page
        yield Row(f"{work}, {mode}", peer, times[mode], times[peer], on_page=shown)
