"""Starting, joining, failing, halting, cancelling and reading durable runs."""

import dataclasses
import json
import os
import sqlite3
import stat
import sys
import threading

import anyio
import httpx
import pydantic_core
import pytest
from fastapi.encoders import jsonable_encoder
from pydantic import SecretStr

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Conversation
from msgflux.durable import Ask, Runs
from msgflux.errors import ArgumentError, RunError, UnknownRunError, UsageError
from msgflux.http import HTTP
from tests.durable.parts import Outside, Steps, working
from tests.support import until

pytestmark = pytest.mark.anyio


@dataclasses.dataclass
class Receipt:
    number: int


async def test_a_run_is_made_once_however_often_it_is_started(database):
    pay = Outside()
    runs, results = Runs(Steps(pay, pay), database), []

    async def start():
        results.append(await Runs(Steps(pay, pay), database).astart("a", 1))

    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(start)
    results += [await runs.astart("a", 1), await runs.aget("a"), *await runs.afind(status="ok")]
    assert {(run.id, run.status, run.result, run.error) for run in results} == {
        ("a", "ok", 3, None)
    }
    assert pay.made == [1, 2]
    with pytest.raises(RunError, match="other arguments"):
        await runs.astart("a", 2)


def test_plain_code_has_every_method(database):
    class Plain(nn.Module):
        def __init__(self):
            self.ask, self.pay = Ask(int), nn.Lambda(lambda x: -x, external=True)

        def forward(self, x):
            return self.pay(self.ask(x))

    runs = Runs(Plain(), database)
    [question] = runs.start("a", 1).questions
    assert runs.reply("a", question.id, 5).result == runs.resume("a").result == -5
    assert [len(run.tape.entries) for run in runs.find()] == [3]
    assert (runs.cancel("a").status, runs.delete("a"), runs.find()) == ("ok", None, [])


async def test_a_failed_run_raises_each_time_and_a_resume_repeats_only_the_failure(database):
    pay, ship = Outside(), Outside(ValueError("No stock."))
    runs = Runs(Steps(pay, ship), database)
    for _ in range(2):
        with pytest.raises(ValueError, match="No stock"):
            await runs.astart("a", 1)
    run = await runs.aget("a")
    assert (run.status, type(run.error), run.result) == ("error", ValueError, None)
    assert (await runs.aresume("a")).result == 3
    assert (pay.made, ship.made) == ([1], [2, 2])


@pytest.mark.parametrize("way", ["live", "stubs"])
async def test_an_effect_in_doubt_halts_until_someone_decides_and_that_is_kept(database, way):
    pay = Outside(TimeoutError())
    runs = Runs(Steps(pay, Ask()), database)
    with pytest.raises(TimeoutError):
        await runs.astart("a", 1)
    for attempt in runs.aresume, lambda id: runs.astart(id, 1):
        with pytest.raises(mf.ReplayMismatch, match=r"'steps\.0' is in doubt"):
            await attempt("a")
    assert (await runs.aget("a")).error.path == "steps.0"
    with pytest.raises(ArgumentError, match="matches no path"):
        await runs.aresume("a", live=["nothing"])
    choice = {"live": ["steps.0"]} if way == "live" else {"stubs": {"steps.0": lambda x: 2}}
    [question] = (await runs.aresume("a", **choice)).questions
    assert (question.data, (await runs.areply("a", question.id, "done")).result) == (2, "done")
    assert pay.made == [1] * (2 if way == "live" else 1)


async def test_a_stop_counts_even_if_the_code_catches_it_and_nothing_is_compensated(database):
    class Careful(nn.Module):
        def __init__(self):
            self.make, self.undo = nn.Lambda(threading.Lock, external=True), Outside()

        async def aforward(self):
            try:
                await self.make.acall()
            except Exception:
                await self.undo.acall(1)

    module = Careful()
    with pytest.raises(mf.ReplayMismatch, match="'make' gave a lock that cannot be stored"):
        await Runs(module, database).astart("a")
    assert (module.undo.made, (await Runs(module, database).aget("a")).status) == ([], "halted")


async def test_a_class_that_a_new_process_would_not_know_halts_at_once(database):
    steps = Steps(nn.Lambda(lambda x: Receipt(x), external=True))
    with pytest.raises(mf.ReplayMismatch, match=r"types=\[Receipt\]"):
        await Runs(steps, database).astart("a", 1)
    assert (await Runs(steps, database, types=[Receipt]).aresume("a")).result == Receipt(1)


async def test_a_connection_outside_an_external_call_halts(database):
    steps = Steps(lambda url: httpx.get(url))
    with pytest.raises(mf.ReplayMismatch, match="external"):
        await Runs(steps, database).astart("a", "http://127.0.0.1:9")


@pytest.mark.parametrize("blocking", [False, True])
async def test_an_effect_finishes_when_a_sibling_fails(database, blocking):
    pay = Outside(held=True)

    async def fail(x):
        await until(lambda: pay.made)
        if not pay.go.is_set():
            threading.Timer(0.05, pay.go.set).start()
            raise ValueError

    runs = Runs(Steps(nn.Parallel(nn.Lambda(pay.__call__) if blocking else pay, fail)), database)
    with pytest.raises(ValueError):  # noqa: PT011
        await runs.astart("a", 1)
    assert list((await runs.aresume("a")).result) == [2, None]
    assert pay.made == [1]


async def test_a_timeout_still_ends_an_effect_on_time(database):
    pay = Outside(held=True)
    with anyio.fail_after(10), pytest.raises(TimeoutError, match="took more"):
        await Runs(Steps(nn.Timeout(pay, 0.3)), database).astart("a", 1)


async def test_a_cancelled_caller_stores_its_effect_and_leaves_the_run_to_a_worker(database):
    pay, ship = Outside(held=True), Outside()
    runs = Runs(Steps(pay, ship), database)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(runs.astart, "a", 1)
        await until(lambda: pay.made)
        tasks.cancel_scope.cancel()
        threading.Timer(0.05, pay.go.set).start()
    assert ((await runs.aget("a")).status, ship.made) == ("running", [])
    async with working(runs) as ended:
        assert (await ended("a")).result == 3
    assert (pay.made, ship.made) == ([1], [2])


async def test_a_cancelled_run_starts_no_further_effect_and_keeps_the_one_under_way(database):
    pay, ship = Outside(held=True), Outside()
    runs = Runs(Steps(pay, ship), database)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(runs.astart, "a", 1)
        await until(lambda: pay.made)
        with pytest.raises(RunError, match=r"still running\. Cancel it first"):
            await runs.adelete("a")
        await runs.acancel("a")
        pay.go.set()
    run = await runs.astart("a", 1)
    assert (run.status, ship.made, run.tape.find("steps.0")[0].output) == ("cancelled", [], 2)
    with pytest.raises(RunError, match="was cancelled"):
        await runs.aresume("a")
    await runs.adelete("a")
    with pytest.raises(UnknownRunError, match="no run 'a'"):
        await runs.aget("a")


async def test_a_long_effect_keeps_its_lease(database):
    pay = Outside(held=True)
    runs = Runs(Steps(pay), database, lease=1)
    threading.Timer(2.2, pay.go.set).start()
    async with working(Runs(Steps(pay), database, lease=1)):
        assert (await runs.astart("a", 1)).result == 2


async def test_a_run_has_its_own_metadata_and_dependencies_whoever_wakes_it(database):
    def who(reply):
        return dict(mf.metadata()), mf.dependency(Receipt).number

    runs = Runs(Steps(Ask(), who), database, deps=lambda metadata: [Receipt(metadata["user"])])
    with mf.ExecutionContext(metadata={"user": 1}):
        [question] = (await runs.astart("a", 0)).questions
    with mf.ExecutionContext(metadata={"user": 2, "admin": True}, deps=[Receipt(2)]):
        run = await runs.areply("a", question.id, None)
    assert (run.result, run.metadata) == (({"user": 1}, 1), {"user": 1})


async def test_two_pipelines_in_one_database_keep_apart(database):
    first, second = (
        Runs(Steps(Ask(), step), database, name=name) for name, step in (("a", abs), ("b", str))
    )
    [one], [other] = [(await runs.astart("same", 0)).questions for runs in (first, second)]
    with pytest.raises(UnknownRunError, match="no question"):
        await second.areply("same", one.id, -1)
    assert (await second.areply("same", other.id, -1)).result == "-1"
    assert [run.status for run in await first.afind()] == ["waiting"]


async def test_text_that_looks_like_sql_stays_text(database):
    text = "'); DROP TABLE msgflux_runs; -- %s ? \\"
    runs = Runs(Steps(Ask()), database, name=text)
    [question] = (await runs.astart(text, text)).questions
    run = await runs.areply(text, question.id, f"{text}\0")
    assert (run.id, question.data, run.result) == (text, text, f"{text}\0")


async def test_the_journal_is_whole_and_private_and_the_tape_and_a_web_client_get_less(tmp_path):
    class Login(nn.Module):
        def __init__(self):
            reply = httpx.Response(200, json={"ok": 1})
            transport = httpx.MockTransport(lambda request: reply)
            self.api = HTTP(
                "http://127.0.0.1:9", headers={"X-Api-Key": "service-key"}, transport=transport
            )
            self.ask = Ask()

        async def aforward(self, password, pin):
            found = (await self.api.acall("POST", "/login")).json()
            await self.ask.acall({"note": "for staff"})
            return [password == "hunter22", pin.get_secret_value() == "4711-4711", found]

    runs = Runs(Login(), path := tmp_path / "runs.db")
    with mf.ExecutionContext(metadata={"token": "caller-token"}):
        run = await runs.astart("a", "hunter22", SecretStr("4711-4711"))
    shown = {"id": "a", "status": "waiting", "result": None}
    assert jsonable_encoder(run) == json.loads(pydantic_core.to_json(run)) == shown
    run = await runs.areply("a", run.questions[0].id, None)
    assert run.result == [True, True, {"ok": 1}]
    run.tape.save(saved := tmp_path / "run.jsonl")
    for secret in "hunter22", "4711-4711", "caller-token", "service-key":
        assert secret not in saved.read_text()
    connection = sqlite3.connect(path)
    assert "service-key" not in "".join(connection.iterdump())
    connection.close()
    modes = {stat.S_IMODE(one.stat().st_mode) for one in tmp_path.glob("runs.db*")}
    assert modes == {0o600} or os.name == "nt"


async def test_the_tape_of_a_run_replays_with_its_replies(database, tmp_path):
    def build():
        return Steps(
            Outside(), nn.Retry(Outside(KeyError("x")), backoff=0, on=KeyError), Ask(), str
        )

    runs = Runs(build(), database)
    [question] = (await runs.astart("a", 1)).questions
    (await runs.areply("a", question.id, 7)).tape.save(path := tmp_path / "run.jsonl")
    assert await mf.Tape.load(path).areplay(module := build()) == "7"
    assert module.steps[0].made == []


@pytest.mark.parametrize(
    ("attempt", "kind", "told"),
    [
        (lambda db: Runs(abs, db), UsageError, "nn.Lambda"),
        (lambda db: Runs(nn.Retry(nn.Sequential(abs)), db), ArgumentError, "name="),
        (lambda db: Runs(Steps(), "mysql://host/db"), ArgumentError, "postgresql://"),
        (lambda db: Runs(Steps(), ":memory:"), ArgumentError, "SQLite file"),
        (lambda db: Runs(Steps(), db, deps=[1]), UsageError, "function of a run's metadata"),
        (lambda db: Runs(Steps(), db, live=["nothing"]), ArgumentError, "matches no path"),
        (lambda db: Runs(Steps(), db).start(17, 1), UsageError, "is text, not int"),
        (lambda db: Runs(Steps(), db).start("a\0", 1), ArgumentError, "printable"),
        (lambda db: Runs(Steps(), db).start("a", Conversation()), UsageError, "external calls"),
        (lambda db: Runs(Steps(), db).start("a", iter([])), UsageError, "cannot be stored"),
        (lambda db: Runs(Steps(), db).find(status="done"), ArgumentError, "one of running"),
    ],
    ids=range(11),
)
def test_a_mistake_names_its_fix_and_stores_nothing(tmp_path, attempt, kind, told):
    with pytest.raises(kind, match=told):
        attempt(tmp_path / "runs.db")
    assert not list(tmp_path.iterdir())


async def test_a_pipeline_that_exits_fails_its_run_and_not_the_process(database):
    runs = Runs(Steps(sys.exit), database)
    with pytest.raises(RuntimeError, match="raised SystemExit"):
        await runs.astart("a", 1)
    assert (await runs.aget("a")).status == "error"
