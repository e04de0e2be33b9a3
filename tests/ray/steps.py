"""Modules for replicas to import. They tell the tests what happened through files."""

import os
import time
from pathlib import Path

import anyio
import numpy as np

import msgflux as mf
import msgflux.nn as nn

GLOBAL = nn.Parameter(np.ones(2))


def uses_global(x):
    return x * GLOBAL


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def lines(path):
    try:
        return Path(path).read_text().split()
    except FileNotFoundError:  # another process may remove it at any moment
        return []


def note(path, text="x"):
    with open(path, "a") as file:
        file.write(f"{text}\n")


def network(dropout=0.0):
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 3))


class Refused(Exception):
    def __init__(self, *, code, lock=None):
        super().__init__(f"refused with {code}")
        self.code, self.lock = code, lock


class Lookup(nn.Module):
    """Gives another number on each call."""

    external = True

    def __init__(self, log):
        self.log = log

    async def aforward(self, key):
        note(self.log)
        await mf.aemit(key, type="looked")
        return {"token": float(len(lines(self.log)) + 1)}


class Priced(nn.Module):
    def __init__(self, log):
        self.lookup, self.weight = Lookup(log), nn.Parameter([1.0, 2.0])

    async def aforward(self, key):
        with mf.traced("fetch"):
            found = await self.lookup.acall(key)
        return self.weight * next(iter(found.values()))


class Hang(nn.Module):
    async def aforward(self, log, events=0):
        try:
            note(log, os.getpid())
            for n in range(events):
                await mf.aemit(n)
                note(f"{log}.sent")
            await anyio.sleep_forever()
        finally:
            note(log, "stopped")


class Meet(nn.Module):
    """Returns only once it has company: calls number 1 and 2 meet, then 3 and 4."""

    def __init__(self, log):
        self.log, self.weight = log, nn.Parameter(2.0)

    def forward(self, x):
        note(self.log, os.getpid())
        wait_for(lambda: len(lines(self.log)) % 2 == 0)
        return self.weight * x


class Fragile(nn.Module):
    """Kills its process on the item that a file names, once."""

    def __init__(self, fuse):
        self.fuse, self.weight = fuse, nn.Parameter(1.0)

    def forward(self, n):
        if lines(self.fuse) == [str(n)]:
            os.unlink(self.fuse)
            os._exit(1)
        return self.weight * n


class Counted:
    """Notes each process that unpickles it."""

    def __init__(self, log):
        self.log = log

    def __setstate__(self, state):
        vars(self).update(state)
        note(self.log, os.getpid())


class Unreadable:
    def __reduce__(self):
        return __import__, ("a_package_that_is_missing",)


class Visit(nn.Module):
    """Notes the process of each call, and fails as many calls as it is told to."""

    external = True

    def __init__(self, log, failures=0):
        self.log, self.failures, self.name = log, failures, log.name

    def forward(self, x):
        note(self.log, os.getpid())
        if len(lines(self.log)) <= self.failures:
            raise ConnectionError
        return x
