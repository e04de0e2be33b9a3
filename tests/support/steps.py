"""Steps that misbehave on purpose."""

import anyio

import msgflux.nn as nn


class Hang(nn.Module):
    """Waits to be cancelled, and counts its calls."""

    def __init__(self):
        self.started = self.stopped = 0

    async def aforward(self, *args):
        self.started += 1
        try:
            await anyio.sleep_forever()
        finally:
            self.stopped += 1


class Flaky(nn.Module):
    """Raises each of the given errors in turn, and from then on returns its argument."""

    blocking = False

    def __init__(self, *errors):
        self.errors = list(errors)
        self.calls = 0

    def forward(self, x=None):
        self.calls += 1
        if self.errors:
            raise self.errors.pop(0)
        return x


def fail(kind, *message):
    async def fails(*args):
        raise kind(*message)

    return fails


def rows(tape):
    return [(entry.path, entry.name, entry.status) for entry in tape.entries]
