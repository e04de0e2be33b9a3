"""The pipeline of samples/tape-v2-worker.jsonl: part of a long call, with repeated values."""

from contextlib import suppress

import msgflux.nn as nn

NOTICE = "Orders are counted once a day, and again when one is returned. " * 3


class Count(nn.Module):
    def __init__(self):
        self.ask = nn.Lambda(lambda orders, notice: len(orders), external=True, idempotent=True)

    def forward(self, orders):
        return 100 // (42 - self.ask(orders, NOTICE))


class Worker(nn.Module):
    def __init__(self):
        self.count = Count()

    def forward(self, sizes):
        for size in sizes:
            with suppress(ZeroDivisionError):
                self.count(list(range(size)))
