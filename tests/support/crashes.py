"""Runs random pipelines in worker processes, kills those at random moments, and checks a ledger.

    python -m tests.support.crashes DATABASE LEDGER KILLS SEED plain|keyed

It is a program of its own so that it can fork its workers, having no threads.
"""

import asyncio
import itertools
import json
import logging
import os
import random
import signal
import sys
import time
import traceback
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import anyio

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent
from msgflux.durable import Approve, Runs, Sleep
from msgflux.testing import ScriptedModel

LEASE, PIPELINES, WORKERS, CLIENTS = 0.4, 6, 2, 2
DATABASE, LEDGER, KILLS, SEED, KIND = sys.argv[1:]


def note(*facts):
    with open(LEDGER, "a") as file:
        file.write(json.dumps(facts) + "\n")


def noted(kind):
    lines = map(json.loads, Path(LEDGER).read_text().split("\n")[:-1])
    return [tuple(facts) for first, *facts in lines if first == kind]


def mixed(label, x):
    return (31 * x + label) % 1_000_003


class Effect(nn.Module):
    external = True

    def __init__(self, label, fails):
        self.label, self.fails, self.name = label, fails, f"effect{label}"
        self.idempotent = KIND == "keyed"

    async def aforward(self, x: int) -> int:
        if random.random() < self.fails:
            raise ValueError("Refused.")
        key = mf.idempotency_key() if self.idempotent else os.urandom(8).hex()
        note("made", mf.metadata()["run"], self.label, x, key)
        await asyncio.sleep(random.uniform(0, 0.004))
        return mixed(self.label, x)


class Seen(nn.Module):
    def __init__(self, effect):
        self.effect = effect

    async def aforward(self, x: int) -> int:
        result = await self.effect.acall(x)
        note("seen", mf.metadata()["run"], self.effect.label, x)
        return result


class Gather(nn.Module):
    def __init__(self, steps):
        self.steps = steps

    async def aforward(self, x: int) -> int:
        return sum(await asyncio.gather(*(step.acall(x) for step in self.steps)))


class Nap(nn.Module):
    def __init__(self):
        self.sleep = Sleep()

    async def aforward(self, x: int) -> int:
        await self.sleep.acall(0.03)
        return x


class Task(nn.Module):
    def __init__(self, step):
        self.step = step

    async def aforward(self, x: int) -> int:
        return await self.step.acall(x)


def adds_up(messages):
    if messages[-1].role == "user":
        return [ScriptedModel.tool_call(name, x=int(messages[-1].text)) for name in "ab"]
    return str(sum(int(one.text) for one in messages if one.role == "tool"))


def sums(*choices):
    return {sum(one) for one in itertools.product(*choices)}


def pipeline(rng, labels, depth, copies=1):
    """A module from int to int, and the function that gives all its possible results.

    `labels` gets, for each effect, how often an unbroken run may make it.
    """
    kinds = ["then", "then", "parallel", "gather", "map", "race", "agent", "approve", "timeout"]
    kind = rng.choice(kinds if depth else ["effect", "effect", "effect", "retry", "nap"])
    if kind == "nap":
        return Nap(), lambda x: {x}
    if not depth:
        labels.append(copies)
        label = len(labels) - 1
        step = Seen(Effect(label, 0.4 * (kind == "retry")))
        step = nn.Retry(step, attempts=60, backoff=0) if kind == "retry" else step
        return step, lambda x: {mixed(label, x)}
    a, f = pipeline(rng, labels, depth - 1, copies * (3 if kind == "map" else 1))
    if kind == "map":
        items = nn.Sequential(lambda x: [3 * x + n for n in range(3)], nn.Map(a, limit=2), sum)
        return items, lambda x: sums(*(f(3 * x + n) for n in range(3)))
    if kind in ("approve", "timeout"):
        return Approve(a) if kind == "approve" else nn.Timeout(a, 60), f
    b, g = pipeline(rng, labels, rng.randrange(depth), copies)
    if kind == "then":
        return nn.Sequential(a, b), lambda x: {z for y in f(x) for z in g(y)}
    if kind == "race":
        return nn.Race(a, b), lambda x: f(x) | g(x)
    if kind == "agent":
        agent = Agent(ScriptedModel(adds_up), tools={"a": Task(a), "b": Approve(Task(b))})
        both = nn.Sequential(lambda x: str(x), agent, lambda text: int(text))
    else:
        both = Gather([a, b]) if kind == "gather" else nn.Sequential(nn.Parallel(a, b), sum)
    return both, lambda x: sums(f(x), g(x))


def pipelines():
    for number in range(PIPELINES):
        labels = []
        module, possible = pipeline(random.Random(f"{SEED} {number}"), labels, 3)
        yield Runs(module, DATABASE, name=f"p{number}", lease=LEASE), possible, labels


async def start_runs(everyone):
    while True:
        await asyncio.sleep(random.uniform(0, 0.3))  # more would only pile up
        runs, id = random.choice(everyone), os.urandom(6).hex()
        with mf.ExecutionContext(metadata={"run": id}), suppress(mf.ReplayMismatch):
            await runs.astart(id, 1)
        note("started", id)


async def reply_to_all(runs):
    before = Path(LEDGER).read_text()
    for run in await runs.afind(status="waiting"):
        for question in run.questions:
            assert question.id not in before, "An acknowledged reply was lost."
            # It may have lost a race since, or the run may have halted.
            with suppress(mf.ReplayMismatch, mf.errors.RunError):
                await runs.areply(run.id, question.id, True)
                note("replied", question.id)


async def approve(everyone):
    while True:
        await reply_to_all(random.choice(everyone))
        await asyncio.sleep(0.03)


async def serve():
    everyone = [runs for runs, *_ in pipelines()]
    clients = (start_runs(everyone) for _ in range(CLIENTS))
    await asyncio.gather(
        *(runs.awork() for runs in everyone), *clients, *(approve(everyone) for _ in range(CLIENTS))
    )


def fork():
    if pid := os.fork():
        return pid
    try:
        random.seed()
        asyncio.run(serve())
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL, "A worker failed."


def is_unfinished(run):
    """One that was killed on again and again looks like the cause. A plain resume must end it."""
    return run.status in ("running", "waiting") or "times in a row" in str(run.error)


async def drained(runs):
    worker = asyncio.create_task(runs.awork())
    while left := [run for run in await runs.afind() if is_unfinished(run)]:
        for run in (run for run in left if run.status == "halted"):
            with suppress(mf.ReplayMismatch):
                await runs.aresume(run.id)
        await reply_to_all(runs)
        await asyncio.sleep(0.02)
    worker.cancel()
    return [await runs.aget(run.id) for run in await runs.afind()]


async def check():
    built = list(pipelines())
    found = await asyncio.gather(*(drained(runs) for runs, *_ in built))
    keys, seen, statuses = defaultdict(set), set(noted("seen")), Counter()
    for id, label, x, key in noted("made"):
        keys[id, label].add((x, key))  # the service drops a key that it knows
    for (_, possible, labels), runs in zip(built, found, strict=True):
        for run in runs:
            statuses[run.status] += 1
            for label, most in enumerate(labels):
                made = keys[run.id, label]
                assert len(made) == len(dict(made)) <= most, f"{run.id} repeated effect {label}."
            if run.status == "ok":
                assert run.result in possible(1), f"{run.id} gave {run.result}."
                continue
            assert KIND == "plain", f"{run.id}: {run.error!r}\n{run.tape}"
            assert "is in doubt" in str(run.error), f"{run.id}: {run.error!r}\n{run.tape}"
            cut = (one for one in run.tape.find(run.error.path) if one.status == "cancelled")
            calls = {
                (run.id, int(one.name[6:]), *one.args, *one.kwargs.values())
                for one in cut
                if "effect" in one.name
            }
            assert calls - seen, f"{run.id} halted at a call that had returned."
    ids = {(run.id,) for runs in found for run in runs}
    assert ids >= set(noted("started")), "An acknowledged start was lost."
    print(json.dumps({**statuses, "effects": len(noted("made")), "replies": len(noted("replied"))}))


def main():
    Path(LEDGER).touch()
    logging.getLogger("msgflux").disabled = True
    # So that a worker does not spend its short life on what is imported or built on first use.
    list(pipelines())
    anyio.run(anyio.sleep, 0)
    mf.Tape.load(Path(__file__).parents[1] / "samples" / "tape-v1.jsonl")
    rng, workers = random.Random(SEED), [fork() for _ in range(WORKERS)]
    try:
        for _ in range(int(KILLS)):
            time.sleep(rng.uniform(0.03, 0.3))
            kill(workers.pop(rng.randrange(WORKERS)))
            workers.append(fork())
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    asyncio.run(check())


main()
