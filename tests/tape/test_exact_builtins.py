"""Containers, rows, times and subclasses of built-in classes come back from a file as they were."""

import collections
import contextlib
import datetime as dt
import sqlite3
import sys
import time
import zoneinfo
from pathlib import Path

import httpx2
import pydantic
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ReplayMismatch, TapeError
from tests.support.exact import Doubling, Tags, outside, record, replayed, replayed_from, stored
from tests.support.values import same


class Settings(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


def subclass_of(base, *args):
    return type(f"My{base.__name__}", (base,), {"__module__": __name__})(*args)


@pytest.mark.parametrize(
    "value",
    [
        collections.Counter(card=2),
        collections.deque([1, (2,)], 3),
        Doubling(a=1),
        {subclass_of(str, "key"): 1},
        *(subclass_of(base, [1]) for base in (tuple, set, frozenset, collections.deque)),
        *(subclass_of(base, b"1") for base in (bytes, bytearray, int, float)),
        subclass_of(type(Path()), "a/b"),
        httpx2.URL("https://example.com/a?b=1"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_comes_back_as_its_own_class(value):
    found = replayed(value)
    assert same(found, value)
    assert repr(found) == repr(value)


def test_a_subclass_keeps_its_state():
    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    assert list(replayed(ordered)) == ["b", "a"]
    assert replayed(collections.defaultdict(list, a=[1]))["b"] == []
    assert replayed(Tags("ann", ["a"])).owner == "ann"
    settings = replayed(Settings(a=1))
    settings.b = 2
    assert (settings.a, settings) == (1, {"a": 1, "b": 2})
    now = replayed(time.gmtime(0))
    assert (now, now.tm_gmtoff) == (time.gmtime(0), 0)


def test_a_default_factory_that_is_code_is_refused():
    module = outside(lambda: collections.defaultdict(lambda: 1, a=2))
    tape, _ = record(module)
    assert tape.entries[0].output == {"a": 2}
    with pytest.raises(TapeError, match=r"defaultdict.*default_factory"):
        tape.replay(module)


@pytest.mark.parametrize("value", [Tags("ann", []), pydantic.HttpUrl("https://example.com")])
def test_a_subclass_that_is_gone_is_refused(value):
    with pytest.raises(TapeError, match=r"app:Gone.*types=\[Gone\]"):
        replayed_from(stored(value) | {"type": "app:Gone"})


def test_a_row_keeps_its_columns():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        row = connection.execute("""SELECT 1 AS id, x'ff' AS "a"" b", NULL AS id""").fetchone()
        user = connection.execute("SELECT 'hunter2' AS password").fetchone()
    found = replayed(row)
    assert (found, found.keys(), found["ID"]) == (row, ["id", 'a" b', "id"], 1)
    assert replayed(user)["password"] == "[redacted]"
    module = nn.Sequential(lambda: [user, Tags("ann", [1])], outside(len))
    tape, _ = record(module)
    with pytest.raises(ReplayMismatch, match=r"recorded \[{'password': '\[redacted]'}, \[1]]"):
        tape.replay(nn.Sequential(lambda: "other", outside(len)))


ran = []


class Spy(str):
    def __hash__(self):
        ran.append("hash")
        return 0


class SpyError(Exception):
    def __str__(self):
        ran.append("str")
        return "spy"


def test_loading_and_showing_a_file_runs_and_imports_nothing_that_it_names(tmp_path):
    path = tmp_path / "run.jsonl"
    with mf.Tape(values=True) as tape, mf.traced("step"):
        mf.annotate(keys={Spy("a"): 1}, error=SpyError(), tags=Tags("ann", [1]))
    tape.save(path)
    path.write_text(path.read_text().replace(f"{Tags.__module__}:Tags", "this:Tags"))
    assert "this:Tags" in path.read_text()
    ran.clear()
    found = mf.Tape.load(path)
    assert "step" in str(found)
    assert (found.entries[0].attributes["tags"], ran) == ([1], [])
    assert "this" not in sys.modules


NEW_YORK = zoneinfo.ZoneInfo("America/New_York")


@pytest.mark.parametrize(
    "moment",
    [
        dt.datetime(2026, 3, 8, 2, 30, tzinfo=NEW_YORK),  # which the clocks skip
        dt.datetime(2026, 11, 1, 1, 30, tzinfo=NEW_YORK, fold=1),
        dt.datetime(2026, 11, 1, 1, 30, fold=1),
        dt.datetime(2026, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=1), "CET")),
        dt.datetime(2026, 1, 1, tzinfo=dt.UTC),
        dt.time(9, tzinfo=NEW_YORK),
    ],
    ids=repr,
)
def test_a_time_keeps_its_zone_and_its_fold(moment):
    assert repr(replayed(moment)) == repr(moment)
