"""The index follows the files, whatever happens to either."""

import gzip
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

import msgflux.nn as nn
from msgflux.observe import TapeStore
from tests.support.recordings import ids, numbered, record

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
echo = nn.Lambda(lambda text: None)


@pytest.fixture
def folder(tmp_path):
    store = record(tmp_path / "tapes", echo, numbered(["apple", "zanzibar", "apple pie"]))
    assert ids(store.find("apple")) == ["r2", "r0"]
    return tmp_path / "tapes"


@pytest.fixture
def later(monkeypatch):
    """Sets the clock forward, so that the index takes a folder to have settled."""
    now = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: now() + seconds)


def test_a_deleted_tape_is_erased(folder):
    assert b"zanzibar" in (folder / ".index.sqlite").read_bytes()
    sorted(folder.glob("2*"))[1].unlink()
    assert ids(TapeStore(folder).find()) == ["r2", "r0"]
    assert not any(b"zanzibar" in file.read_bytes() for file in folder.glob(".index*"))


def mark_as_later_version(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
        connection.execute("DROP TABLE tapes")


@pytest.mark.parametrize(
    "harm",
    [
        os.unlink,
        lambda path: path.write_text("no database " * 100),
        lambda path: os.truncate(path, 5000),
        lambda path: os.truncate(path, 0),
        mark_as_later_version,
    ],
    ids=["deleted", "overwritten", "torn", "emptied", "later"],
)
def test_the_index_is_made_again(folder, harm):
    store = TapeStore(folder)
    store.add_feedback({"request_id": "r0"}, rating=1)
    harm(folder / ".index.sqlite")
    assert [tape.feedback for tape in store.find("apple")] == [{}, {"rating": 1}]
    assert b"zanzibar" in (folder / ".index.sqlite").read_bytes()


def test_the_index_may_go_in_the_middle_of_a_search(tmp_path):
    tapes = record(tmp_path, echo, numbered(range(100))).find()
    first = next(tapes)
    (tmp_path / ".index.sqlite").unlink()
    assert ids([first, *tapes]) == [f"r{number}" for number in reversed(range(100))]


def test_a_tape_that_is_trimmed_during_a_search_gives_way_to_the_next(folder):
    tapes = TapeStore(folder).find(limit=2)
    max(folder.glob("2*")).unlink()
    assert ids(tapes) == ["r1", "r0"]


def test_a_folder_that_has_not_changed_is_not_listed(folder, later, monkeypatch):
    later(10)
    assert len(ids(TapeStore(folder).find())) == 3
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    assert ids(TapeStore(folder).find("pie")) == ["r2"]
    assert str(folder) not in map(os.fsdecode, listed)
    assert ids(record(folder, echo, {"new": "pie"}).find("pie")) == ["new", "r2"]


def test_a_file_that_is_written_in_place_is_noticed(folder, later):
    first, second, _ = (gzip.decompress(file.read_bytes()) for file in sorted(folder.glob("2*")))
    store, file = TapeStore(folder), folder / "copy.jsonl"
    file.write_bytes(first[:50])  # a copy that is under way
    later(10)
    with pytest.warns(UserWarning, match="Skipped a tape. Cannot read copy.jsonl"):
        assert len(ids(store.find())) == 3
    file.write_bytes(first)
    assert ids(store.find("apple")).count("r0") == 2
    file.write_bytes(second)
    later(100)
    assert ids(store.find("zanzibar")) == ["r1", "r1"]


def test_a_tape_that_is_cut_short_is_given_with_a_warning(folder):
    file = max(folder.glob("2*"))
    (folder / "torn.jsonl").write_bytes(gzip.decompress(file.read_bytes())[:-20])
    (folder / "no file.jsonl").mkdir()
    with pytest.warns(UserWarning, match="torn.jsonl is cut short") as warned:
        tapes = [*TapeStore(folder).find(where={"request_id": "r2"})]
    assert (sorted(tape.dropped for tape in tapes), len(warned)) == ([0, 1], 1)


def test_a_copy_is_a_store_of_its_own(folder, tmp_path, later):
    later(10)
    TapeStore(folder).add_feedback({"request_id": "r2"}, rating=1)
    assert len(ids(TapeStore(folder).find())) == 3
    copy = shutil.copytree(
        folder, tmp_path / "copy", ignore=lambda _, names: [min(folder.glob("2*")).name]
    )
    shutil.rmtree(folder)
    assert [tape.feedback for tape in TapeStore(copy).find("apple")] == [{"rating": 1}]


@contextmanager
def read_only_copy(folder):
    """Root may write anywhere, so it acts as another user, who must be able to reach the copy."""
    with tempfile.TemporaryDirectory() as top, ExitStack() as undo:
        copy = shutil.copytree(folder, Path(top, "tapes"))
        for path in (Path(top), *Path(top).rglob("*")):
            path.chmod(0o555)
        if os.geteuid() == 0:
            os.seteuid(65534)
            undo.callback(os.seteuid, 0)
        yield copy


@posix
@pytest.mark.parametrize("index", ["whole", "damaged", "absent"])
def test_a_read_only_folder_is_searched(folder, index):
    record(folder, echo, {"new": "apple"}).add_feedback({"request_id": "new"}, rating=1)
    min(folder.glob("2*")).unlink()
    file = folder / ".index.sqlite"
    if index == "damaged":
        file.write_bytes(file.read_bytes()[:8192].ljust(file.stat().st_size, b"x"))
    elif index == "absent":
        file.unlink()
    with read_only_copy(folder) as copy:
        store = TapeStore(copy)
        assert ids(store.find("apple")) == ["new", "r2"]
        assert ids(store.find(has_feedback=True)) == ["new"]
        with pytest.raises(PermissionError, match="feedback"):
            store.add_feedback({"request_id": "r2"}, rating=1)


@posix
@pytest.mark.parametrize(("folder_mode", "mode"), [(0o755, 0o600), (0o2770, 0o640)])
def test_the_index_and_feedback_are_as_private_as_the_tapes(tmp_path, folder_mode, mode):
    def modes():
        return {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.rglob("*.*")}

    tmp_path.chmod(folder_mode)
    umask = os.umask(0o022)
    try:
        store = record(tmp_path, echo, numbered(["a"]))
        store.add_feedback({"request_id": "r0"}, rating=1)
        assert ids(store.find()) == ["r0"]
        assert (modes(), len([*tmp_path.rglob("*.*")])) == ({mode}, 4)
        wanted = 0o700 if mode == 0o600 else folder_mode  # so that all the group can add to it
        assert stat.S_IMODE((tmp_path / "feedback").stat().st_mode) == wanted
        record(tmp_path, echo, {"private": "b"})
        max(tmp_path.glob("2*")).chmod(0o600)
        assert len(ids(store.find())) == 2
        assert {file.stat().st_mode & 0o777 for file in tmp_path.glob(".index*")} == {0o600}
    finally:
        os.umask(umask)


WORKER = """
import sys
import msgflux as mf
from msgflux.observe import FlightRecorder, TapeStore

folder, name = sys.argv[1:]
recorder = FlightRecorder(folder, sample=1, values=True, max_bytes=200 * 4096)
store = TapeStore(folder)
for n in range(300):
    if n % 50 == 0:
        store.add_feedback({"request_id": f"{name}-{n}"}, by=name)
        recorder.flush()
        assert all(tape.entries[0].args[0] == name for tape in store.find(name))
    with mf.ExecutionContext(hooks=[recorder], metadata={"request_id": f"{name}-{n}"}):
        mf.nn.Lambda(len)(name)
recorder.close()  # the flush at exit gives up on a slow disk
"""


def test_it_stays_right_while_processes_record_trim_and_search(tmp_path):
    names, store = ["ant", "bee", "cat"], TapeStore(tmp_path)
    command = [sys.executable, "-W", "error", "-c", WORKER, tmp_path]
    with ExitStack() as stack, ThreadPoolExecutor(2) as threads:
        workers = [stack.enter_context(subprocess.Popen([*command, name])) for name in names]
        while any(worker.poll() is None for worker in workers):
            for found in threads.map(lambda one: ids(one.find()), [store, TapeStore(tmp_path)]):
                assert len(found) == len(set(found))
            (tmp_path / ".index.sqlite").unlink(missing_ok=True)
            time.sleep(0.1)
    assert [worker.returncode for worker in workers] == [0, 0, 0]
    files = [*tmp_path.glob("2*.gz")]
    assert 100 < len(files) <= 200
    assert {tape.id for tape in store.find()} == {file.name.split("-")[1] for file in files}
    labelled = {f"{name}-{n}" for name in names for n in range(0, 300, 50)}
    assert set(ids(store.find(has_feedback=True))) == labelled
