"""A database that is locked, full, damaged, away, or of another version."""

import sqlite3
import sys
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import anyio
import pytest

from msgflux.durable import Ask, Runs
from msgflux.errors import ArgumentError, JournalError, MissingDependencyError
from tests.durable.parts import Outside, Steps, working
from tests.support import require, until
from tests.support.durable_shop import runs_of

pytestmark = pytest.mark.anyio

SAMPLE = Path(__file__).parents[1] / "samples" / "journal-v1.sql"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def full(path):
    """No file of this process can grow, nor be written at all."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture(params=["locked", "full", pytest.param("away", marks=pytest.mark.slow)])
def outage(request, tmp_path):
    """A database, and what makes it fail for the length of a block."""
    if request.param != "away":
        return (path := tmp_path / "runs.db"), lambda: globals()[request.param](path)
    server = request.getfixturevalue("postgres")

    @contextmanager
    def away():
        server.stop()
        try:
            yield
        finally:
            server.start()

    return server.new_database(), away


async def test_no_effect_starts_without_its_record_and_the_run_goes_on_afterwards(outage):
    database, failing = outage
    pay, ship, errors = Outside(held=True), Outside(), []
    runs = Runs(Steps(pay, ship), database, lease=1)

    async def start(id):
        with pytest.raises(JournalError, match=r"The database .* failed: .*Check") as caught:
            await runs.astart(id, 1)
        errors.append(caught.value)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(start, "a")
        await until(lambda: pay.made)
        with failing():
            pay.go.set()
            await until(lambda: errors)
            await start("b")
    assert (pay.made, ship.made) == ([1], [])
    async with working(runs) as ended:
        assert (await ended("a")).result == 3
    assert (pay.made, ship.made, len(await runs.afind())) == ([1], [2], 1)


async def test_an_outage_within_the_lease_only_delays_a_run_and_never_the_event_loop(outage):
    database, failing = outage
    pay, results = Outside(held=True), []
    runs = Runs(Steps(pay, pay), database)

    async def start():
        results.append((await runs.astart("a", 1)).result)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(start)
        await until(lambda: pay.made)
        with failing():
            pay.go.set()
            await anyio.sleep(0.3)
            assert pay.made == [1]
    assert results == [3]


async def test_a_worker_outlasts_a_database_that_is_not_there_yet(tmp_path, caplog):
    runs = Runs(Steps(), tmp_path / "later" / "runs.db", lease=0.1)
    async with working(runs):
        await until(lambda: caplog.records)
        await anyio.sleep(0.1)
        (tmp_path / "later").mkdir()
        await until((tmp_path / "later" / "runs.db").exists)
    [record] = caplog.records
    assert "waits for its database" in record.getMessage()


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "runs.db").write_text("id,amount\n" * 200)
    with pytest.raises(JournalError, match=r"runs\.db failed: file is not a database.*restore"):
        Runs(Steps(pay := Outside()), path).start("a", 1)
    assert (pay.made, path.read_text()) == ([], "id,amount\n" * 200)


def change(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)


@pytest.mark.parametrize(
    "damage", ["UPDATE msgflux_calls SET line = 'x'", "DELETE FROM msgflux_calls"]
)
def test_a_damaged_journal_halts_its_run(tmp_path, damage):
    runs = Runs(Steps(pay := Outside(), Ask()), path := tmp_path / "runs.db")
    [question] = runs.start("a", 1).questions
    change(path, damage)
    with pytest.raises(RuntimeError, match="journal is damaged"):
        runs.reply("a", question.id, 1)
    assert (runs.get("a").status, pay.made) == ("halted", [1])


def test_a_waiting_run_of_version_1_goes_on(tmp_path):
    change(path := tmp_path / "runs.db", SAMPLE.read_text())
    runs = runs_of(path, ledger := tmp_path / "ledger")
    assert [(run.id, run.status, run.result) for run in runs.find()] == [
        ("done", "ok", "pay jam"),
        ("a", "waiting", None),
    ]
    [question] = runs.get("a").questions
    assert runs.reply("a", question.id, True).result == "pay tea"
    assert ledger.read_text() == "pay tea\n"


def test_a_newer_version_is_refused(tmp_path):
    change(
        path := tmp_path / "runs.db", f"{SAMPLE.read_text()} UPDATE msgflux_schema SET version = 2;"
    )
    with pytest.raises(JournalError, match=r"has version 2.*Upgrade"):
        Runs(Steps(), path).find()


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter22@127.0.0.1:9/x", "postgresql://me:hunter22%zz@127.0.0.1:9"]
)
@pytest.mark.slow
def test_no_error_shows_the_password(url):
    require(find_spec("psycopg"), "psycopg, from the `slow` dependency group")
    with pytest.raises((JournalError, ArgumentError)) as caught:
        Runs(Steps(), url).find()
    assert "hunter22" not in f"{caught.value} {caught.value.__cause__}"


def test_a_missing_driver_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingDependencyError, match=r"pip install.*psycopg"):
        Runs(Steps(), "postgresql://127.0.0.1:9/x")
