"""Durable runs of ten effects, on SQLite with synced commits.

Each side has ten async steps that add 1, on asyncio, and a file of its own in the temporary folder.
LangGraph has `durability="sync"` and `AsyncSqliteSaver`; DBOS has its default SQLite database, with
its exporters off. Those store each step's result. msgflux also commits before each step. CPU is the
process's, in all threads. Each figure is the median of 5 interleaved rounds, after one to warm up.

Also printed: what a reply, and a worker's look for work, cost among 100,000 waiting runs, beside
1,000. Those runs are copies of one, made in SQL.
"""

import asyncio
import itertools
import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TypedDict

import msgflux.nn as nn
from benchmarks import Row, compare, race
from msgflux.durable import Ask, Runs

STEPS, AT_ONCE, IN_TURN, ROUNDS = 10, 50, 10, 5
Start = Callable[[str], Awaitable[int]]
ids = map(str, itertools.count())


class State(TypedDict):
    x: int


async def add(x: int) -> int:
    return x + 1


def ours(folder: Path) -> Start:
    steps = nn.Sequential(*(nn.Lambda(add, external=True) for _ in range(STEPS)))
    runs = Runs(steps, folder / "msgflux.db", name="steps")

    async def start(id: str) -> int:
        return (await runs.astart(id, 0)).result

    return start


async def langgraph(folder: Path, stack: AsyncExitStack) -> Start:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph

    async def step(state: State) -> State:
        return {"x": await add(state["x"])}

    saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(f"{folder}/graph.db"))
    builder = StateGraph(State).add_sequence([(f"step{n}", step) for n in range(STEPS)])
    graph = builder.add_edge(START, "step0").compile(checkpointer=saver)

    async def start(id: str) -> int:
        config = {"configurable": {"thread_id": id}}
        return (await graph.ainvoke({"x": 0}, config, durability="sync"))["x"]

    return start


async def dbos(folder: Path, stack: AsyncExitStack) -> Start:
    from dbos import DBOS, SetWorkflowID

    url = f"sqlite:///{folder}/dbos.db"
    DBOS(
        config={
            "name": "steps",
            "system_database_url": url,
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    step = DBOS.step()(add)

    @DBOS.workflow()
    async def steps(x: int) -> int:
        for _ in range(STEPS):
            x = await step(x)
        return x

    async def start(id: str) -> int:
        with SetWorkflowID(id):
            return await steps(0)

    DBOS.launch()
    stack.callback(DBOS.destroy)
    return start


async def in_turn(start: Start) -> None:
    for _ in range(IN_TURN):
        assert await start(next(ids)) == STEPS


async def at_once(start: Start) -> None:
    assert set(await asyncio.gather(*(start(next(ids)) for _ in range(AT_ONCE)))) == {STEPS}


def peers(folder: Path) -> Iterator[Row]:
    os.environ.update(LANGSMITH_TRACING="false", DO_NOT_TRACK="1")
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        starts = {
            "msgflux": ours(folder),
            "LangGraph": runner.run(langgraph(folder, stack)),
            "DBOS": runner.run(dbos(folder, stack)),
        }
        for work, how, count, clock in (
            ("CPU of a durable run of ten effects", in_turn, IN_TURN, time.process_time),
            ("time per such run, fifty at once", at_once, AT_ONCE, time.perf_counter),
        ):
            sides = {name: lambda h=how, s=s: runner.run(h(s)) for name, s in starts.items()}
            times = race(sides, count, ROUNDS, statistics.median, clock)
            for peer in "LangGraph", "DBOS":
                yield Row(work, peer, times["msgflux"], times[peer])
        runner.run(stack.aclose())


def waiting(path: Path, count: int) -> tuple[Runs, Iterator[tuple[str, str]]]:
    """A database of so many waiting runs, and each one's id with that of its question."""
    runs = Runs(Ask(timeout=10**6), path, name="waiting")
    [question] = runs.start("first", 0).questions
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {count})"
    with closing(sqlite3.connect(path)) as connection, connection:
        for table, columns in (
            ("runs", "name, i, i, status, began, due, owner, crashes, inputs, metadata, outcome"),
            ("calls", "i, call, line"),
            ("waits", "i, call, id, path, data, due, reply, open"),
        ):
            connection.execute(
                f"{numbers} INSERT INTO msgflux_{table} SELECT {columns} FROM n, msgflux_{table}"
            )
    return runs, ((str(number), question.id) for number in range(1, count))


def reply(runs: Runs, questions: Iterator[tuple[str, str]]) -> None:
    assert runs.reply(*next(questions), 1).status == "ok"


def idle(runs: Runs) -> None:
    with suppress(TimeoutError):
        asyncio.run(asyncio.wait_for(runs.awork(), 0.6))


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield from peers(folder := Path(name))
        many, few = waiting(folder / "many.db", 100_000), waiting(folder / "few.db", 1_000)
        options = {"pick": statistics.median, "on_page": False}
        yield compare(
            "a reply among 100,000 waiting runs",
            "among 1,000",
            partial(reply, *many),
            partial(reply, *few),
            **options,
        )
        yield compare(
            "CPU of a worker that idles for 0.6 s among them",
            "among 1,000",
            partial(idle, many[0]),
            partial(idle, few[0]),
            repeats=ROUNDS,
            clock=time.process_time,
            **options,
        )
