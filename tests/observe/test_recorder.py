import gzip
import json
import os
import shutil
import subprocess
import sys
import time
import weakref
from contextlib import ExitStack, suppress
from operator import attrgetter

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.observe import FlightRecorder, find_tapes
from tests.support import until

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and resource limits")
invert = nn.Sequential(lambda n: 1 / n)
PRELUDE = """
import os, sys
import msgflux as mf
from msgflux.observe import FlightRecorder

def request(n, value=None):
    with mf.ExecutionContext(metadata={"n": n}), mf.traced("step", value):
        pass

recorder = FlightRecorder(sys.argv[1], sample=1, values=True, max_bytes=int(sys.argv[2]))
mf.register_global_hooks(recorder)
"""


def command(code, folder, max_bytes=2**28):
    return [sys.executable, "-c", PRELUDE + code, folder, str(max_bytes)]


def serve(recorder, numbers, module=invert):
    for n in numbers:
        with mf.ExecutionContext(hooks=[recorder], metadata={"n": n}), suppress(ZeroDivisionError):
            module(n)


def stored(folder, **metadata):
    return [tape.metadata["n"] for tape in find_tapes(folder, **metadata)]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"sample": 0}, [0]),
        ({"sample": 1}, [1, 0, 2]),
        ({"sample": 0, "slower_than": 0}, [1, 0, 2]),
        ({"sample": 0, "slower_than": 60}, [0]),
        ({"sample": 0, "keep": lambda call: call.output == 0.5}, [0, 2]),
    ],
)
def test_what_is_stored(tmp_path, options, kept):
    recorder = FlightRecorder(tmp_path / "new" / "folder", **options)
    serve(recorder, [1, 0, 2])
    recorder.close()
    serve(recorder, [0])
    assert recorder.flush()
    assert stored(tmp_path / "new" / "folder") == kept


@pytest.mark.parametrize("calls", [2, 300])
def test_a_recording_has_the_entries_of_an_ordinary_tape(tmp_path, calls):
    def grow(items):
        for _ in range(calls):
            items = append(items=items)
        return items

    append = nn.Lambda(lambda items: items.append(0) or items)
    recorder = FlightRecorder(tmp_path, sample=1)
    with mf.ExecutionContext(hooks=[recorder]), mf.Tape() as tape:
        nn.Lambda(grow)([])
    recorder.close()
    [recording] = find_tapes(tmp_path)
    facts = attrgetter("id", "parent_id", "path", "inputs", "outputs", "status", "duration_ns")
    assert list(map(facts, recording.entries)) == list(map(facts, tape.entries))


def test_a_long_call_does_not_keep_the_values_of_all_its_steps(tmp_path):
    step = nn.Lambda(lambda: {1})
    with mf.ExecutionContext(hooks=[FlightRecorder(tmp_path, sample=0)]), mf.traced("long"):
        outputs = [weakref.ref(step()) for _ in range(1000)]
        assert sum(output() is not None for output in outputs) <= 128


def test_slowness_is_in_seconds(tmp_path):
    recorder = FlightRecorder(tmp_path, sample=0, slower_than=0.02)
    serve(recorder, [0.03], nn.Lambda(time.sleep))
    recorder.close()
    assert stored(tmp_path) == [0.03]


def test_the_default_sample_is_one_in_a_hundred(tmp_path):
    recorder = FlightRecorder(tmp_path)
    serve(recorder, range(1, 10_001))
    recorder.close()
    assert 40 < len(os.listdir(tmp_path)) < 170  # six deviations each way


@pytest.mark.anyio
async def test_concurrent_requests_get_their_own_tapes(tmp_path):
    async def request(n):
        with mf.ExecutionContext(metadata={"n": n}):
            await pipeline.acall([n, n, n])

    pipeline = nn.Map(lambda n: -n)
    recorder = FlightRecorder(tmp_path, sample=1, values=True)
    with mf.register_global_hooks(recorder):
        async with anyio.create_task_group() as tasks:
            for n in range(20):
                tasks.start_soon(request, n)
    recorder.close()
    for n in range(20):
        [tape] = find_tapes(tmp_path, n=n)
        assert [entry.output for entry in tape.entries] == [[-n] * 3, -n, -n, -n]


@pytest.mark.anyio
async def test_events_are_recorded(tmp_path):
    recorder = FlightRecorder(tmp_path, sample=1, values=True)
    with mf.ExecutionContext(hooks=[recorder]):
        async with mf.astream(nn.Lambda(mf.aemit), "half") as stream:
            assert [event.data async for event in stream] == ["half"]
    recorder.close()
    [file] = tmp_path.iterdir()
    entry = json.loads(gzip.decompress(file.read_bytes()).splitlines()[1])
    assert entry["values"]["events"] == [[1, "progress", "half"]]


def test_calls_under_one_that_it_does_not_see_get_distinct_ids(tmp_path):
    recorder = FlightRecorder(tmp_path, sample=1)
    with mf.Tape(), mf.traced("host") as host:
        serve(recorder, [1, 2])
    recorder.close()
    first, second = find_tapes(tmp_path, trace_id=host.trace_id)
    assert first.id != second.id
    assert [entry.path for entry in first.entries] == ["", "0"]


@pytest.mark.anyio
async def test_work_that_outlives_its_request_gets_its_own_tape(tmp_path):
    async def background():
        with mf.traced("background"):
            started.set()
            await ended.wait()
            with suppress(ZeroDivisionError):
                await invert.acall(0)

    recorder, started, ended = FlightRecorder(tmp_path, sample=0), anyio.Event(), anyio.Event()
    with mf.ExecutionContext(hooks=[recorder]):
        async with anyio.create_task_group() as tasks:
            with mf.traced("request"):
                tasks.start_soon(background)
                await started.wait()
            ended.set()
    recorder.close()
    assert [tape.entries[0].name for tape in find_tapes(tmp_path)] == ["Sequential"]


@pytest.mark.usefixtures("no_collector", "stalled_disk")
def test_a_waiting_tape_holds_none_of_the_request(tmp_path):
    recorder, value = FlightRecorder(tmp_path, sample=1, values=True), {1}
    with mf.ExecutionContext(hooks=[recorder]):
        nn.Lambda(len)(value)
    value = weakref.ref(value)
    assert value() is None


@pytest.mark.parametrize(("size", "requests", "fit"), [(1, 2_010, 2_000), (15 * 2**20, 6, 4)])
def test_a_stalled_disk_blocks_nothing(tmp_path, stalled_disk, caplog, size, requests, fit):
    recorder = FlightRecorder(tmp_path, sample=1, values=True)
    serve(recorder, range(requests), nn.Lambda(lambda n: "x" * size))
    assert not recorder.flush(timeout=0.01)
    assert (recorder.lost, len(caplog.records)) == (requests - fit, 1)
    stalled_disk.set()
    assert recorder.flush()
    assert len(os.listdir(tmp_path)) == fit


def test_an_unusable_folder_is_counted_logged_once_and_survived(tmp_path, caplog):
    folder = tmp_path / "tapes"
    folder.write_text("a file")
    recorder = FlightRecorder(folder, sample=1)
    serve(recorder, [1, 2, 3])
    recorder.flush()
    [record] = caplog.records
    assert (recorder.lost, record.levelname) == (3, "WARNING")
    assert str(folder) in record.getMessage()
    folder.unlink()
    serve(recorder, [4])
    recorder.close()
    assert stored(folder) == [4]


def test_a_folder_that_is_removed_is_made_again(tmp_path):
    recorder = FlightRecorder(folder := tmp_path / "deep" / "tapes", sample=1)
    serve(recorder, [1, 2])
    recorder.flush()
    shutil.rmtree(tmp_path / "deep")
    serve(recorder, [3])
    recorder.close()
    assert (stored(folder), recorder.lost) == ([3], 0)


def test_a_tape_that_can_be_made_to_fit_one_block_does(tmp_path):
    recorder = FlightRecorder(tmp_path, sample=1, values=True)
    sizes = range(2_500, 4_500, 10)
    serve(recorder, sizes, nn.Lambda(lambda n: "x" * n))
    recorder.close()
    assert [len(tape.entries[0].output) for tape in find_tapes(tmp_path)] == list(sizes)
    assert max(file.stat().st_size for file in tmp_path.glob("*.gz")) <= 4096


@posix
def test_a_full_disk_leaves_no_partial_file(tmp_path):
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for n in range(4):
    request(n, os.urandom(5000 * (n < 3)))
recorder.flush()
print(recorder.lost)
"""
    done = subprocess.run(command(code, tmp_path), capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr.count("lost a tape")) == ("3\n", 1)
    assert (len(os.listdir(tmp_path)), stored(tmp_path)) == (1, [3])


def test_the_folder_is_trimmed_of_its_own_oldest_files_alone(tmp_path, monkeypatch):
    name = "20200101T000000.000000000Z-" + "a" * 13
    stale, fresh = (tmp_path / f".{name}.{digit * 16}.tmp" for digit in "01")
    others = [tmp_path / name for name in ("0.txt", "0.jsonl.gz", f".w.{'0' * 16}.tmp")]
    for file in (stale, fresh, *others):
        file.touch()
        if file != fresh:
            os.utime(file, (0, 0))
    scans, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: scans.append(path) or listdir(path))
    recorder = FlightRecorder(tmp_path, sample=1, max_bytes=200 * 4096)
    serve(recorder, range(1, 301))
    recorder.close()
    assert scans.count(str(tmp_path)) == 50
    assert not stale.exists()
    for file in (fresh, *others):
        file.unlink()
    kept = stored(tmp_path)
    assert 150 < len(kept) <= 200
    assert kept == list(range(301 - len(kept), 301))


def test_a_tape_larger_than_the_folder_is_lost_and_evicts_nothing(tmp_path):
    recorder = FlightRecorder(tmp_path, sample=1, values=True, max_bytes=20_000)
    serve(recorder, [1, 30_000], nn.Lambda(os.urandom))
    recorder.close()
    assert (stored(tmp_path), recorder.lost) == ([1], 1)


@posix
def test_every_tape_is_written_once_by_exit_even_after_a_fork(tmp_path):
    code = """
import atexit, multiprocessing
def work(start):
    for n in range(start, start + 30):
        request(n)
work(0)
child = multiprocessing.get_context("fork").Process(target=work, args=(30,))
child.start()
child.join()
work(60)
atexit.register(work, 90)
"""
    subprocess.run(command(code, tmp_path), check=True, timeout=60)
    assert sorted(stored(tmp_path)) == list(range(120))


@pytest.mark.asyncio
async def test_processes_that_are_killed_leave_whole_tapes_within_the_limit(tmp_path):
    code = """
for n in range(10**6):
    request(os.getpid(), os.urandom(20_000))
    recorder.flush()
    assert recorder.lost == 0
    if n == 60:
        open(f"{sys.argv[1]}/{os.getpid()}.ready", "w").close()
"""
    with ExitStack() as stack:
        workers = [subprocess.Popen(command(code, tmp_path, 2**20)) for _ in range(3)]
        for worker in workers:
            stack.enter_context(worker)
            stack.callback(worker.kill)
        await until(lambda: len(list(tmp_path.glob("*.ready"))) == 3)
        assert [worker.poll() for worker in workers] == [None] * 3
    files = list(tmp_path.glob("2*.gz"))
    assert 2**19 < sum(file.stat().st_size for file in files) <= 2**20
    sizes = [len(tape.entries[0].args[0]) for tape in find_tapes(tmp_path)]
    assert sizes == [20_000] * len(files)


def test_find_tapes_skips_damaged_and_vanished_files(tmp_path):
    recorder = FlightRecorder(tmp_path, sample=1)
    serve(recorder, [1, 2, 3, 4])
    recorder.close()
    _, vanished, damaged, _ = sorted(tmp_path.iterdir())
    header = gzip.decompress(damaged.read_bytes()).splitlines(keepends=True)[0]
    damaged.write_bytes(header + b"{}\n")
    assert stored(tmp_path, n=4) == [4]  # with no warning, since its header rules it out
    assert stored(tmp_path, directory=None) == []
    tapes = find_tapes(tmp_path)
    vanished.unlink()
    with pytest.warns(UserWarning, match="Skipped") as warned:
        assert [tape.metadata["n"] for tape in tapes] == [1, 4]
    assert vanished.name in str(warned[0].message)
    assert damaged.name in str(warned[1].message)


def test_find_tapes_orders_other_tapes_by_when_they_were_saved(tmp_path):
    for n, name in enumerate(["b.jsonl", "a.jsonl.gz"]):
        with mf.ExecutionContext(metadata={"n": n}), mf.Tape() as tape:
            tape.save(tmp_path / name)
        os.utime(tmp_path / name, (n, n))
    assert stored(tmp_path) == [0, 1]
    with pytest.raises(mf.errors.ArgumentError, match=r"Tape\.load"):
        find_tapes(tmp_path / "b.jsonl")


@pytest.mark.parametrize(
    "options",
    [{"sample": 5}, {"slower_than": -1}, {"keep": True}, {"max_bytes": 10}, {"directory": None}],
)
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(mf.MsgfluxError, match=next(iter(options))):
        FlightRecorder(**{"directory": tmp_path, **options})
