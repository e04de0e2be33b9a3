"""Random trees of flow modules and agents over a ledger of effects, which can be broken at will."""

import asyncio
import itertools
import json
import random
import uuid
import zlib

import anyio

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, ToolError
from msgflux.testing import ScriptedModel
from tests.support.effects import AsyncApp


class Declined(ToolError):
    """The one failure that the trees handle."""


class World(mf.ForwardHooks):
    """The services, and an observer of the calls that reach them.

    Attributes:
        ledger: Each effect so far.
        unsure: The names of the steps at which a resume may stop: in doubt, or with fresh inputs.
        points: How many places where it might break the current run has passed.
    """

    def __init__(self):
        self.ledger, self.unsure, self.keys = [], set(), set()
        self.scope = None
        self.begin()

    def begin(self, how=None, at=0):
        """Start a run that breaks in this way, at this point, and stays broken."""
        self.points, self.how, self.at = 0, how, at

    def passes(self, how):
        self.points += 1
        if self.how == "cancel" and self.points == self.at:
            self.scope.cancel()
        return self.how != how or self.points < self.at

    def on_forward_end(self, call):
        if call.status == "cancelled" and not call.replayed:
            self.unsure.add(call.name)


class Trees:
    """A step's result depends only on its input, and no two effects in a run are alike."""

    def __init__(self, seed, world):
        self.random, self.world = random.Random(seed), world
        self._names = (f"step{n}" for n in itertools.count())

    def tree(self, depth=3):
        leaves = [self.effect, self.effect, self.effect, self.keyed, self.read, self.plain]
        leaves += [self.fresh, self.batch, self.race, self.expired]
        flows = [self.sequential, self.sequential, self.parallel, self.map, self.gather, self.agent]
        flows += [self.fallback, self.caught, self.wrapped]
        if depth == 0 or (depth < 3 and self.random.random() < 0.2):
            return self.random.choice(leaves)()
        return self.random.choice(flows)(lambda: self.tree(depth - 1))

    def _external(self, act, idempotent=False):
        name, world, pause = next(self._names), self.world, self.random.choice([0, 0, 0.001])

        async def call(x, **options):
            if not world.passes("refuse"):
                raise ConnectionRefusedError
            result = act(name, x, **options)
            await anyio.sleep(pause)
            if not world.passes("lose"):
                world.unsure.add(name)
                raise TimeoutError
            return result

        step = nn.Lambda(call, external=True, idempotent=idempotent)
        step.name = name
        return step

    def _pay(self, name, x, key=None):
        if key is None or key not in self.world.keys:
            self.world.keys.add(key)
            self.world.ledger.append((name, x))
        return short(name, x)

    def effect(self):
        return self._external(self._pay)

    def keyed(self):
        return self._external(lambda name, x: self._pay(name, x, mf.idempotency_key()), True)

    def read(self):
        return self._external(short, True)

    def declined(self):
        def decline(name, x):
            raise Declined(name)

        return self._external(decline)

    def plain(self):
        def step(x):
            if not self.world.passes("bug"):
                raise KeyError
            return short(x)

        return nn.Lambda(step, blocking=False)

    def fresh(self):
        async def body(app, x):
            key = new_id() if app.ids is None else await app.ids.acall(x)
            return await app.pay.acall(x, key=key)

        new_id = self.random.choice([None, mf.idempotency_key, lambda: uuid.uuid4().hex])
        ids = self._external(lambda *_: uuid.uuid4().hex, True) if new_id is None else None
        app = AsyncApp(body, pay=self.effect(), ids=ids)
        if new_id not in (None, mf.idempotency_key):
            self.world.unsure.add(app.pay.name)
        return app

    def batch(self):
        step = self._external(lambda name, items: [self._pay(name, x) for x in items])
        batch = nn.Batch(step, 2, 0.001)
        batch.name = step.name
        return batch

    def race(self):
        read = self.read()
        return nn.Race(read, read)

    def expired(self):
        async def hang(x):
            await anyio.sleep_forever()

        slow = nn.Timeout(nn.Lambda(hang, external=True, idempotent=True), 0.001)
        return nn.Fallback(slow, self.effect(), on=TimeoutError)

    def sequential(self, child):
        return nn.Sequential(child(), child())

    def parallel(self, child):
        return nn.Sequential(nn.Parallel(child(), child()), joined())

    def map(self, child):
        spread = nn.Lambda(lambda x: [short(x, n) for n in range(3)], blocking=False)
        return nn.Sequential(spread, nn.Map(child(), self.random.randint(1, 3)), joined())

    def gather(self, child):
        async def body(app, x):
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(app.step.acall(short(x, n))) for n in range(2)]
            return short(*(task.result() for task in tasks))

        return AsyncApp(body, step=child())

    def fallback(self, child):
        return nn.Fallback(self.declined(), child(), on=Declined)

    def caught(self, child):
        async def body(app, x):
            try:
                return await app.first.acall(x)
            except Declined:
                return await app.second.acall(x)

        return AsyncApp(body, first=self.declined(), second=child())

    def wrapped(self, child):
        retry, limit = lambda step: nn.Retry(step, 2, backoff=0), lambda step: nn.Limit(step, 1)
        return self.random.choice([retry, retry, limit, lambda step: nn.Timeout(step, 60)])(child())

    def agent(self, child):
        turns = self.random.choice([["no", "a", "b"], ["a b", "no"], ["a no", "b"]])

        async def model(messages):
            if not self.world.passes("refuse"):
                raise ConnectionRefusedError
            turn = sum(message.role == "assistant" for message in messages)
            if turn == len(turns):
                return short(*(message.text for message in messages))
            x = messages[0].text
            return [ScriptedModel.tool_call(name, x=x) for name in turns[turn].split()]

        tools = {"a": Tool(child()), "b": Tool(child()), "no": Tool(self.declined())}
        return Agent(ScriptedModel(model), tools=tools)


class Tool(nn.Module):
    def __init__(self, step):
        self.step = step

    async def aforward(self, x: str) -> str:
        return await self.step.acall(x)


def short(*parts):
    return f"{zlib.crc32(json.dumps(parts).encode()):x}"


def joined():
    return nn.Lambda(lambda parts: short(*parts), blocking=False)
