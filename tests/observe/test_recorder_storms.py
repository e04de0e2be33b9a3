"""Which tapes give way when the flight recorder's queue or folder is full."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import anyio
import httpx
import pytest
from starlette.exceptions import HTTPException

import msgflux as mf
import msgflux.nn as nn
from msgflux.models import ModelError
from msgflux.observe import FlightRecorder, find_tapes
from tests.support import urllib_error

SMALL = 10 * 4096


def throw(error):
    raise error


def throw_elsewhere(error):
    raise error


def wrap(error):
    raise RuntimeError from error


def in_block(n):
    with mf.traced(f"document {n}"):
        nn.Lambda(throw)(KeyError())


def under_block(n):
    with mf.traced(f"GET /users/{n}"):
        raise KeyError


fails, wraps = nn.Lambda(throw), nn.Lambda(wrap)
twins = nn.Sequential(nn.Lambda(float), nn.Lambda(int))


def send(recorder, label, request, times=1):
    for n in range(times):
        with mf.ExecutionContext(hooks=[recorder], metadata={"label": label}), suppress(Exception):
            request(n)


def labels(folder):
    return Counter(tape.metadata["label"] for tape in find_tapes(folder))


def key_error(n):
    fails(KeyError(n))


def os_error(n):
    fails(OSError(n))


def httpx_error(status):
    return httpx.HTTPStatusError("", request=None, response=httpx.Response(status))


def by_status(error, step=fails):
    return lambda n: step(error(401)), lambda n: step(error(429))


def coded(code):
    error = RuntimeError()
    error.code = code
    return error


def after_a_handled_failure(n):
    with mf.traced(f"document {n}"), suppress(KeyError):
        key_error(n)
    raise KeyError


RARE_AND_COMMON = {
    "type": (os_error, key_error),
    "line": (
        lambda n: nn.Lambda(lambda: throw_elsewhere(KeyError()))(),
        lambda n: nn.Lambda(lambda: throw(KeyError(n)))(),
    ),
    "cause": (lambda n: wraps(OSError()), lambda n: wraps(KeyError(n))),
    "member": (
        lambda n: fails(ExceptionGroup("", [OSError()])),
        lambda n: fails(ExceptionGroup("", [KeyError()] * (n + 1))),
    ),
    "step": (lambda n: nn.Sequential(int, int)("x"), lambda n: nn.Sequential(str, int)("x")),
    "module": (nn.Lambda(abs), nn.Lambda(str)),
    "status": (lambda n: twins("x"), twins),
    "wanted": (lambda n: twins(-1), twins),
    "HTTP status of a response": by_status(httpx_error),
    "HTTP status of a cause": by_status(httpx_error, wraps),
    "HTTP status of a model": by_status(lambda status: ModelError("", status=status)),
    "HTTP status in Starlette": by_status(HTTPException),
    "HTTP status in urllib": by_status(urllib_error),
    "code that is data": (os_error, lambda n: fails(coded(1_000 + n))),
    "block that did not fail": (os_error, nn.Lambda(after_a_handled_failure)),
    "outer block": (os_error, under_block),
    "inner block": (os_error, nn.Lambda(in_block)),
}


@pytest.mark.parametrize(("rare", "common"), RARE_AND_COMMON.values(), ids=RARE_AND_COMMON)
def test_a_storm_evicts_its_own_oldest_tapes_and_no_rare_one(tmp_path, rare, common):
    def wanted(call):
        return call.output == -1

    recorder = FlightRecorder(tmp_path, sample=1, keep=wanted, max_bytes=SMALL)
    send(recorder, "rare", rare, 2)
    send(recorder, "early", common, 20)
    send(recorder, "late", common, 10)
    recorder.close()
    assert labels(tmp_path) == {"rare": 2, "late": 6}


def test_large_tapes_give_way_to_more_numerous_small_ones(tmp_path):
    recorder = FlightRecorder(tmp_path, sample=1, values=True, max_bytes=4 * SMALL)
    send(recorder, "small", key_error, 10)
    send(recorder, "large", lambda n: nn.Lambda(os.urandom)(20_000), 20)
    recorder.close()
    assert labels(tmp_path) == {"small": 10, "large": 3}


def test_kinds_outlast_the_process(tmp_path):
    code = """
import contextlib, sys
import msgflux as mf, msgflux.nn as nn
from msgflux.observe import FlightRecorder
mf.register_global_hooks(FlightRecorder(sys.argv[1]))
with contextlib.suppress(ValueError):
    nn.Lambda(lambda text: int(text))(sys.argv[2])
"""
    for text in "ab":
        subprocess.run([sys.executable, "-c", code, tmp_path, text], check=True)
    first, second = (file.name.split("-") for file in tmp_path.iterdir())
    assert first[1] != second[1]
    assert first[2] == second[2]


def test_recordings_with_no_kind_in_their_names_are_found_counted_and_trimmed(tmp_path):
    send(recorder := FlightRecorder(tmp_path), "old", key_error, 20)
    recorder.close()
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / f"{file.name.rpartition('-')[0]}.jsonl.gz")
    send(recorder := FlightRecorder(tmp_path, max_bytes=SMALL), "new", key_error)
    recorder.close()
    assert [tape.metadata["label"] for tape in find_tapes(tmp_path)] == ["old"] * 7 + ["new"]


def test_a_full_queue_takes_a_rare_tape_in_place_of_a_common_one(tmp_path, stalled_disk):
    recorder = FlightRecorder(tmp_path)
    send(recorder, "common", key_error, 2_000)
    for _ in range(40):
        send(recorder, "rare", os_error)
        send(recorder, "common", key_error, 2)
    stalled_disk.set()
    recorder.close()
    assert (labels(tmp_path), recorder.lost) == ({"common": 1_960, "rare": 40}, 120)


def test_a_tape_that_will_be_dropped_is_not_built(tmp_path, stalled_disk):
    @dataclass
    class Label:
        n: int

        def __getattribute__(self, name):
            if name == "n":
                read.append(object.__getattribute__(self, name))
            return object.__getattribute__(self, name)

    recorder, read = FlightRecorder(tmp_path), []
    for n in range(2_010):
        send(recorder, Label(n=n), key_error)
    assert (set(read), recorder.lost) == (set(range(2_000)), 10)
    stalled_disk.set()
    recorder.close()


def test_a_queue_full_of_bytes_takes_rare_tapes(tmp_path, stalled_disk):
    recorder = FlightRecorder(tmp_path, sample=1, values=True)
    send(recorder, "common", nn.Lambda(lambda n: "x" * 15 * 2**20), 6)
    send(recorder, "small", os_error, 20)
    send(recorder, "large", lambda n: nn.Lambda(len)("x" * 10 * 2**20))
    stalled_disk.set()
    recorder.close()
    assert (labels(tmp_path), recorder.lost) == ({"common": 3, "small": 20, "large": 1}, 3)


@pytest.mark.anyio
@pytest.mark.parametrize("outermost", ["module", "block"])
async def test_a_request_that_its_caller_gave_up_on_is_kept(tmp_path, outermost):
    async def wait():
        caller.cancel()
        await anyio.sleep_forever()

    recorder = FlightRecorder(tmp_path, sample=0)
    with mf.ExecutionContext(hooks=[recorder]), anyio.CancelScope() as caller:
        if outermost == "module":
            await nn.Sequential(wait).acall()
        with mf.traced("request"):
            await nn.Lambda(wait).acall()
    recorder.close()
    [tape] = find_tapes(tmp_path)
    assert [entry.status for entry in tape.entries] == ["cancelled", "cancelled"]
