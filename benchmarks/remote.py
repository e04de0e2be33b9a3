"""What a call on Ray costs, and what a second replica gains.

All of it runs on one machine, in a process of its own under `scripts/ray-loopback`, which needs
root. The bare peer is an async actor whose method returns its argument. Calls are made one at a
time, in alternating slices of 10, and the figures are medians. The CPU-bound step is a Python loop
of some 50 ms, mapped over 8 items; its figures are the best of 8 rounds, and need two idle cores.
The training step is forward and backward through three layers of `Linear(256, 256)` on two shards
of 2,048 rows, with new weights each time. Ray Serve is called through a handle, without HTTP.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row, compare
from msgflux.optim import SGD
from msgflux.ray import Remote

ROOT = Path(__file__).parents[1]
SLICE = 10


class Echo(nn.Module):
    async def aforward(self, x: int) -> int:
        return x


class Bare:
    async def echo(self, x: int) -> int:
        return x


def spin(n: int) -> int:
    return sum(i * i for i in range(n))


def calls(ray: Any) -> Iterator[Row]:
    actor = ray.remote(Bare).remote()
    each = partial(compare, operations=SLICE, repeats=50, pick=median)

    def plain(call: Callable[[int], Any]) -> Callable[[], object]:
        return lambda: [call(n) for n in range(SLICE)]

    with Remote(Echo()) as echo, Remote(abs) as threaded, asyncio.Runner() as loop:

        def awaited(call: Callable[[int], Any]) -> Callable[[], object]:
            async def run() -> None:
                for n in range(SLICE):
                    assert await call(n) == n

            return lambda: loop.run(run())

        async def taped(n: int) -> Any:
            with mf.Tape():
                return await echo.acall(n)

        peer, bare = "a bare Ray actor", awaited(actor.echo.remote)
        yield each("await a Remote", peer, awaited(echo.acall), bare)
        blocking = plain(lambda n: ray.get(actor.echo.remote(n)))
        yield each("call a Remote from plain code", peer, plain(echo), blocking)
        yield each("await a Remote whose step takes a thread", peer, awaited(threaded.acall), bare)
        yield each("await a Remote, on a tape", peer, awaited(taped), bare)
    ray.kill(actor)


def replicas() -> Iterator[Row]:
    items = [1_000_000] * 8
    with Remote(spin, replicas=2) as two, Remote(spin) as one:
        sides = partial(nn.Map(two), items), partial(nn.Map(one), items)
        work = "a CPU-bound Python step on two replicas"
        yield compare(work, "one replica", *sides, operations=8, repeats=8)


def training() -> Iterator[Row]:
    model = nn.Sequential(*(nn.Linear(256, 256) >> nn.Tanh() for _ in range(3)), np.mean)
    shards = list(np.random.default_rng(0).normal(size=(2, 2048, 256)).astype(np.float32))
    optimizer = SGD(model.parameters(), lr=0.01)

    def step(module: nn.Module) -> None:
        optimizer.zero_grad()
        with mf.Tape(grad=True) as tape:
            loss = sum(nn.Map(module)(shards))
        tape.backward(loss)
        optimizer.step()

    with Remote(model, replicas=2) as remote:
        sides = partial(step, remote), partial(step, model)
        yield compare("a training step on two replicas", "this process", *sides, repeats=8)


def served(ray: Any) -> Iterator[Row]:
    from ray import serve

    @serve.deployment(logging_config={"enable_access_log": False})
    class Service:
        def __init__(self) -> None:
            self.pipeline = Echo()

        async def __call__(self, x: int) -> Any:
            return await self.pipeline.acall(x)

    serve.start(proxy_location="Disabled")
    handle, actor = serve.run(Service.bind()), ray.remote(Bare).remote()
    yield compare(
        "call a module inside Ray Serve",
        "a bare Ray actor",
        lambda: [handle.remote(n).result() for n in range(SLICE)],
        lambda: [ray.get(actor.echo.remote(n)) for n in range(SLICE)],
        operations=SLICE,
        repeats=20,
        pick=median,
    )
    serve.shutdown()


def measure(results: str) -> None:
    import ray

    ray.init(address="local", num_cpus=4, include_dashboard=False, object_store_memory=2**29)
    found = [*calls(ray), *replicas(), *training(), *served(ray)]
    Path(results).write_text(json.dumps([asdict(row) for row in found]))


def rows() -> Iterator[Row]:
    if find_spec("ray") is None or sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("remote: it needs Ray, and root on Linux for scripts/ray-loopback")
    code = "import sys, benchmarks.remote as remote; remote.measure(sys.argv[1])"
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "rows.json")
        command = [ROOT / "scripts" / "ray-loopback", sys.executable, "-c", code, results]
        subprocess.run(command, cwd=ROOT, check=True)
        yield from (Row(**fields) for fields in json.loads(results.read_text()))
