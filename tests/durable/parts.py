"""What the tests of durable runs build their pipelines from."""

import threading
from contextlib import asynccontextmanager

import anyio

import msgflux.nn as nn
from tests.support import until


class Outside(nn.Module):
    """An effect that adds 1. It raises each of `failures` first. If `held`, it waits for `go`."""

    external = True

    def __init__(self, *failures, held=False):
        self.made, self.failures, self.go = [], list(failures), threading.Event()
        if not held:
            self.go.set()

    async def aforward(self, x: int) -> int:
        self.made.append(x)
        await until(self.go.is_set)
        if self.failures:
            raise self.failures.pop(0)
        return x + 1


class Steps(nn.Module):
    def __init__(self, *steps):
        self.steps = [one if isinstance(one, nn.Module) else nn.Lambda(one) for one in steps]

    async def aforward(self, x):
        for step in self.steps:
            x = await step.acall(x)
        return x


@asynccontextmanager
async def working(runs):
    """Runs a worker, and gives a function that waits for a run to end."""

    async def ended(id):
        with anyio.fail_after(30):
            while (run := await runs.aget(id)).status in ("running", "waiting"):
                await anyio.sleep(0.01)
        return run

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(runs.awork)
        yield ended
        tasks.cancel_scope.cancel()
