"""Random trees of flow modules, each with a plain sequential model of what it may give."""

import contextvars
import itertools
import random
import time
from dataclasses import dataclass

import anyio

import msgflux.nn as nn
from msgflux.errors import DeadlineError


class Fault(Exception):
    pass


@dataclass(frozen=True)
class Failed:
    label: str


def outcome_of(error):
    return Failed("deadline" if isinstance(error, DeadlineError) else str(error))


def outside(function):
    return nn.Lambda(function, external=True, idempotent=True)


@dataclass
class Tree:
    """`model(x)` is the set of outcomes that timing may choose from."""

    module: nn.Module
    model: object


class Forest:
    """Every leaf is external and idempotent, and notes its calls in `effects`.

    With `erratic`, leaves fail at random and give something new each time, so there is no model.
    """

    def __init__(self, seed, *, api=None, erratic=False):
        self.random = random.Random(seed)
        self.effects = []
        self._labels = (f"leaf{n}" for n in itertools.count())
        self._api = api
        self._erratic = erratic

    def tree(self, depth=3):
        leaves = [
            self.leaf,
            self.leaf,
            self.leaf,
            self.flaky,
            self.batch,
            self.expired,
            self.request,
        ]
        flows = [self.sequential, self.parallel, self.map, self.race, self.fallback]
        flows += [self.wrapped, self.overridden]
        if depth == 0 or (depth < 3 and self.random.random() < 0.2):
            return self.random.choice(leaves)()
        return self.random.choice(flows)(lambda: self.tree(depth - 1))

    def leaf(self, fails=None):
        label = next(self._labels)
        fails = self.random.random() < 0.15 if fails is None else fails

        def finish(x):
            self.effects.append(label)
            if self.random.random() < 0.15 if self._erratic else fails:
                raise Fault(label)
            return (label, len(self.effects) if self._erratic else x)

        async def waits(x):
            await anyio.sleep(self._delay())
            return finish(x)

        def blocks(x):
            time.sleep(self._delay())
            return finish(x)

        step = outside(self.random.choice([waits, waits, blocks]))
        return Tree(step, lambda x: {Failed(label) if fails else (label, x)})

    def _delay(self):
        return self.random.choice([0, 0, 0.001, 0.002])

    def request(self):
        if self._api is None:
            return self.leaf()

        async def fetch(x):
            self.effects.append("request")
            return (await self._api.acall("GET", "/leaf")).json()["path"], x

        return Tree(outside(fetch), lambda x: {("/leaf", x)})

    def flaky(self):
        label, failures = next(self._labels), self.random.randint(1, 3)
        attempts = contextvars.ContextVar("attempts")

        def step(x):
            self.effects.append(label)
            if next(attempts.get()) < failures:
                raise Fault(label)
            return x

        retry = nn.Retry(outside(step), backoff=0.0005)
        retry.register_forward_pre_hook(lambda *_: attempts.set(itertools.count()) and None)
        return Tree(retry, lambda x: {Failed(label) if failures == 3 else x})

    def batch(self):
        label = next(self._labels)

        def step(items):
            self.effects.append(label)
            return [Fault(label) if len(str(x)) % 7 == 0 else (label, x) for x in items]

        batch = nn.Batch(outside(step), self.random.randint(1, 3), 0.001)
        return Tree(batch, lambda x: {Failed(label) if len(str(x)) % 7 == 0 else (label, x)})

    def _hang(self):
        async def hang(x):
            self.effects.append("hang")
            await anyio.sleep_forever()

        return outside(hang)

    def expired(self):
        return Tree(nn.Timeout(self._hang(), 0.002), lambda x: {Failed("deadline")})

    def sequential(self, child):
        first, second = child(), child()

        def model(x):
            return {
                z
                for y in first.model(x)
                for z in ({y} if isinstance(y, Failed) else second.model(y))
            }

        return Tree(nn.Sequential(first.module, second.module), model)

    def parallel(self, child):
        trees = self._several(child)
        trees += trees[: self.random.randint(0, 1)]  # one module as two branches
        module = nn.Parallel(*(tree.module for tree in trees))
        return Tree(module, lambda x: _together([tree.model(x) for tree in trees]))

    def map(self, child):
        tree = child()
        spread = nn.Lambda(lambda x: [x, x, (x,)], blocking=False)
        module = nn.Sequential(spread, nn.Map(tree.module, self.random.randint(1, 3)), tuple)
        return Tree(module, lambda x: _together([tree.model(item) for item in (x, x, (x,))]))

    def race(self, child):
        trees, stragglers = self._several(child), []
        if not self._erratic and self.random.random() < 0.3:
            trees, stragglers = [*trees, self.leaf(fails=False)], [self._hang()]

        def model(x):
            groups = [tree.model(x) for tree in trees]
            all_may_fail = all(_failures(group) for group in groups)
            return {
                y for group in groups for y in group if all_may_fail or not isinstance(y, Failed)
            }

        branches = [*stragglers, *(tree.module for tree in trees)]
        return Tree(nn.Race(*branches, stagger=self.random.choice([0, 0.001])), model)

    def fallback(self, child):
        first, second = child(), child()

        def model(x):
            found = first.model(x)
            return found - _failures(found) | (second.model(x) if _failures(found) else set())

        return Tree(nn.Fallback(first.module, second.module), model)

    def wrapped(self, child):
        tree = child()
        wrap = self.random.choice(
            [
                lambda step: nn.Retry(step, 2, backoff=0.0005),
                lambda step: nn.Timeout(step, 0.003 if self._erratic else 60),
                lambda step: nn.Limit(step, concurrency=1),
                lambda step: nn.Limit(step, 1, 2000, max_waiting=None if not self._erratic else 1),
                lambda step: Blocking(step),
            ]
        )
        return Tree(wrap(tree.module), tree.model)

    def overridden(self, child):
        tree = child()

        def model(x):
            return {y if isinstance(y, Failed) else ("tagged", y) for y in tree.model(x)}

        return Tree(Tagging(tree.module), model)

    def _several(self, child):
        return [child() for _ in range(self.random.randint(1, 2))]


class Blocking(nn.Module):
    """Calls what is inside it from a worker thread."""

    def __init__(self, inner):
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


class Tagging(nn.Sequential):
    """Changes its result in overrides of the call itself, which no flow module may skip."""

    def __call__(self, x):
        return "tagged", super().__call__(x)

    async def acall(self, x):
        return "tagged", await super().acall(x)


def _failures(outcomes):
    return {outcome for outcome in outcomes if isinstance(outcome, Failed)}


def _together(groups):
    successes = itertools.product(*(group - _failures(group) for group in groups))
    return set(successes).union(*map(_failures, groups))
