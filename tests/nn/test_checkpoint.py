import collections
import errno
import hashlib
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import StateError, UsageError

ROOT = Path(__file__).parents[2]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")

# What tests/samples/checkpoint-v1.safetensors holds. Neither may change.
VERSION_1 = {
    "weight": np.float32([[1, 2], [3, 4]]),
    "count": np.array(7, np.int64),
    "mask": np.array([True, False]),
    "prompt": "Réponds 🙂\n",
    "nothing": None,
    "numbers": [True, 1, 1.0, -0.0, 0.1, 2**70, float("nan"), -float("inf")],
    "nested": {1: ("a", [b"\xff"]), (2, 3): {4}, "int": frozenset({5})},
    "surrogates": chr(0xD83D) + chr(0xDE00),
    "labels": np.array([["yes", "no"]]),
    "numpy": [np.float16(1.5), np.str_("a"), np.arange(3, dtype="u1"), mf.tensor([0.5])],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def holding(**buffers):
    module = nn.Module()
    for name, value in buffers.items():
        module.register_buffer(name, value)
    return module


def loaded(path, names):
    module = holding(**dict.fromkeys(names))
    module.load(path)
    return dict(module.named_buffers())


def labelled():
    model = nn.Linear(2, 2)
    model.register_buffer("labels", ["yes", "no"])
    return model


def assert_refused(module, path, cause):
    before = pickle.dumps(module.state_dict())
    with pytest.raises(StateError, match=cause) as caught:
        module.load(path)
    assert str(path) in str(caught.value)
    assert pickle.dumps(module.state_dict()) == before


def test_a_module_comes_back_the_same_and_trains_on(path):
    first, second = (nn.Sequential(nn.Linear(2, 3), nn.LayerNorm(3)) for _ in range(2))
    optimizer = mf.optim.SGD(second.parameters(), lr=1)
    first.save(str(path))
    assert second.load(path) == ([], [])
    assert second([1, 2]).tolist() == first([1, 2]).tolist()
    second[1].bias.grad = [1, 1, 1]
    optimizer.step()
    assert second[1].bias.tolist() == [-1, -1, -1]
    assert os.listdir(path.parent) == [path.name]


def test_buffers_keep_their_values_and_types(path):
    holding(**VERSION_1).save(path)
    assert repr(loaded(path, VERSION_1)) == repr(VERSION_1)
    assert {"weight", "count", "mask"} <= safetensors.numpy.load_file(path).keys()


def test_the_stored_sample_opens():
    sample = ROOT / "tests" / "samples" / "checkpoint-v1.safetensors"
    assert repr(loaded(sample, VERSION_1)) == repr(VERSION_1)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(6)[::-2],
        np.broadcast_to(np.float16(2), (2, 3)),
        np.arange(3, dtype=">i4"),
        np.array(1.5),
        np.empty((0, 3)),
    ],
)
def test_arrays_of_any_layout(path, array):
    holding(value=array).save(path)
    found = loaded(path, ["value"])["value"]
    assert (found.shape, found.dtype.name) == (array.shape, array.dtype.name)
    assert found.tolist() == array.tolist()
    assert found.flags.writeable


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([threading.Lock()], "type lock"),
        (collections.Counter(), "type Counter"),
        (np.array([None]), "dtype object"),
        (np.complex64(1), "dtype complex64"),
        (np.ma.array([1], mask=True), "type MaskedArray"),
        (cycle(), "itself"),
    ],
)
def test_other_values_are_refused_by_name_before_the_file_is_touched(path, value, cause):
    path.write_bytes(b"old")
    with pytest.raises(StateError, match=f"0.odd holds .*{cause}"):
        nn.Sequential(holding(odd=value)).save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", [path.name])


def test_tied_parameters(path):
    def pair(tied):
        model = nn.Sequential(nn.Linear(2, 2, False), nn.Linear(2, 2, False))
        if tied:
            model[1].weight = model[0].weight
        return model

    first, second = pair(True), pair(True)
    first.save(path)
    second.load(path)
    assert second[0].weight is second[1].weight
    assert second[1].weight.tolist() == first[0].weight.tolist()
    safetensors.numpy.save_file({"1.weight": np.eye(2)}, path, {"format": "pt"})
    second.load(path)
    assert second[0].weight.tolist() == [[1, 0], [0, 1]]
    pair(False).save(path)
    assert_refused(second, path, "0.weight and 1.weight are tied")


def test_a_mismatch_lists_every_fault(path):
    labelled().save(path)
    other = nn.Linear(3, 2)
    other.register_buffer("prompt", "")
    assert_refused(other, path, r"missing: prompt\s+unexpected: labels\s+mismatched: weight")
    assert nn.Linear(2, 2).load(path, strict=False) == ([], ["labels"])


def test_every_truncation_and_every_flipped_byte_is_refused(path):
    labelled().save(path)
    data, model = path.read_bytes(), labelled()
    for at in range(len(data)):
        path.write_bytes(data[:at])
        assert_refused(model, path, "truncated|empty")
        for bit in (1, 128):
            path.write_bytes(data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :])
            assert_refused(model, path, "damaged")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data.replace(b'version":"1"', b'version":"2"'), "2, is newer.*Upgrade"),
        (lambda data: data.replace(b"F32", b"I32"), "checksum"),
        (lambda data: data + b"\n", "damaged"),
        (lambda data: b"<!doctype html>", "not a safetensors file"),
        (lambda data: b"PK\x03\x04" + bytes(30), r"torch\.save"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_the_cause_is_named(path, change, cause):
    labelled().save(path)
    path.write_bytes(change(path.read_bytes()))
    assert_refused(labelled(), path, cause)


def test_bad_paths_are_named(path):
    for action in (labelled().save, labelled().load):
        with pytest.raises(FileNotFoundError) as caught:
            action(path / "absent")
        assert caught.value.filename == str(path / "absent")
        with pytest.raises(OSError, match=path.parent.name):
            action(path.parent)
        with pytest.raises(UsageError, match="by its path"):
            action({})


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_an_interrupted_save_leaves_only_the_old_file(path, monkeypatch, error):
    def fail(descriptor):
        raise error

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        labelled().save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", [path.name])


# The kernel kills this process when its file reaches the limit, which is in mid-write.
DIES = """
import resource, signal, sys
import msgflux.nn as nn
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
nn.Linear(100, 100).save(sys.argv[1])
"""


@posix
def test_a_process_killed_in_mid_write_leaves_the_old_file_whole(path):
    holding(run=1).save(path)
    process = subprocess.run([sys.executable, "-B", "-c", DIES, path], cwd=ROOT)
    assert process.returncode == -signal.SIGXFSZ
    assert [part.stat().st_size for part in path.parent.glob(".*.tmp")] == [10_000]
    assert loaded(path, ["run"]) == {"run": 1}


@posix
def test_readers_see_whole_files_while_others_write(path):
    def save_and_load(n):
        holding(n=n, array=np.full(20_000, n)).save(path)
        state = loaded(path, ["n", "array"])
        return (state["array"] == state["n"]).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(save_and_load, range(40)))


@posix
def test_permissions_and_links_are_kept(path):
    plain, link = path.with_name("plain"), path.with_name("l" * 250)
    plain.touch()
    holding(run=1).save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o660)
    link.symlink_to(path)
    holding(run=2).save(link)
    assert (path.stat().st_mode & 0o777, loaded(path, ["run"])) == (0o660, {"run": 2})


def test_a_state_does_not_follow_changes_inside_a_tuple():
    module = holding(moments=(np.zeros(1), [1]))
    state = module.state_dict()
    module.moments[0][0] = 5
    module.moments[1].append(2)
    assert (state["moments"][0].tolist(), state["moments"][1]) == ([0], [1])


def write_by_hand(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def test_bfloat16_is_widened_and_what_numpy_cannot_hold_is_refused(path):
    def write(dtype, shape, data):
        entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}
        write_by_hand(path, {"value": entry}, data)

    write("BF16", [2], b"\xc0\x3f\x00\xc0")
    assert repr(loaded(path, ["value"])["value"]) == repr(np.float32([1.5, -2]))
    write("F8_E4M3", [1], b"\x00")
    assert_refused(holding(value=None), path, "value has the dtype F8_E4M3")
    write("U8", [1] * 65, b"\x00")
    assert_refused(holding(value=None), path, "value has an impossible shape")


def test_a_value_of_an_unknown_form_is_refused_though_its_checksum_is_right(path):
    values = '{"value":{"pickle":"x"}}'
    checksum = hashlib.sha256(values.encode()).hexdigest()
    metadata = {"msgflux.version": "1", "msgflux.values": values, "msgflux.sha256": checksum}
    write_by_hand(path, {"__metadata__": metadata})
    assert_refused(holding(value=None), path, "msgflux.values cannot be read")


def test_what_is_no_state_is_refused():
    with pytest.raises(UsageError, match="returns, not list"):
        labelled().load_state_dict([])


@posix
def test_a_checkpoint_may_come_through_a_pipe(path):
    holding(run=1).save(path)
    os.mkfifo(pipe := path.with_name("pipe"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(pipe.write_bytes, path.read_bytes())
        assert loaded(pipe, ["run"]) == {"run": 1}


def test_buffers_that_overflow_the_header_only_as_text_are_named_too(path):
    with pytest.raises(StateError, match=r"over 100 MB.*The largest is notes"):
        holding(run=[1], notes="a" * 99_999_000, digits=[2**53] * 100).save(path)
