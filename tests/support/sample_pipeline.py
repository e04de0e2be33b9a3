"""The pipeline on tests/samples/tape-v1-flows.jsonl. Its shape must stay as it was recorded."""

import anyio

import msgflux.nn as nn
from msgflux.agents import Agent, ModelError
from msgflux.testing import ScriptedModel


class Outside(nn.Module):
    """Gives or raises each of its outcomes in turn, and fails if it has none left."""

    external = idempotent = True

    def __init__(self, *outcomes):
        self.outcomes = list(outcomes)

    async def aforward(self, *args, **kwargs):
        outcome = self.outcomes.pop(0)
        if outcome is None:
            await anyio.sleep_forever()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


class Holder(nn.Module):
    def __init__(self, first, second):
        self.first, self.second = first, second

    async def aforward(self, x):
        return await self.second.acall(x), await self.first.acall(x)


def pipeline(*, live=False):
    """Unless `live`, every external call fails, so only the tape can answer."""

    def outside(*outcomes):
        return Outside(*outcomes) if live else Outside()

    a, b = outside("a1", "a2"), outside("b1", "b2")
    busy = outside(ModelError("busy", status=503))
    model = nn.Fallback(busy, ScriptedModel(["Hello"] if live else []), on=ModelError)
    failing = nn.Parallel({"waits": outside(None), "fails": outside(KeyError("k"))})
    branches = {
        "a": a,
        "b": b,
        "shared": Holder(a, b),
        "agent": Agent(model),
        "retry": nn.Retry(outside(OSError("once"), "twice"), backoff=0),
        "race": nn.Race(outside(None), outside("won")),
        "timeout": nn.Fallback(nn.Timeout(outside(None), 0.01), outside("late"), on=TimeoutError),
        "failed": nn.Fallback(failing, outside("recovered"), on=KeyError),
        "map": nn.Sequential(list, nn.Map(outside("x", "y"), 1)),
        "batch": nn.Batch(outside(["batched"])),
    }
    return nn.Parallel(branches)
