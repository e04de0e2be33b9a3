"""What a snapshot leaves out, how one is read back, and how two are told apart."""

import dataclasses
import datetime as dt
import json
import zoneinfo

import httpx
import numpy as np
import pydantic
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.tape import Missing, Record
from tests.support.values import Point


class Asker(nn.Module):
    """Makes one external call, with the value that it was built with."""

    def __init__(self, value):
        self.ask = nn.Lambda(lambda x: "answer", external=True)
        self.value = lambda: value

    def forward(self):
        return self.ask(self.value())


def taped(value):
    with mf.Tape(values=True) as tape:
        Asker(value)()
    return tape


def kept(value):
    return taped(value).entries[1].args[0]


def edited(tape, path, change):
    """The tape, after its stored argument has been changed in the file."""
    tape.save(path)
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    change(lines[2]["values"]["args"][0])
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return mf.Tape.load(path)


@pytest.mark.parametrize(
    ("recorded", "actual", "told"),
    [
        ((1, [2]), (1, [2, 3]), "[1][1]: recorded nothing, actual 3"),
        ({(1, 2): "a"}, {(1, 2): "b"}, "[1, 2]}]: recorded 'a', actual 'b'"),
        (Point(1, 2), Point(1, 3), ".y: recorded 2, actual 3"),
        ({1}, {2}, ": recorded {1}, actual {2}"),
        ("x" * 100 + "a", "x" * 100 + "b", f"[80:]: recorded '{'x' * 20}a', actual '{'x' * 20}b'"),
        (b"a", b"b", ": recorded b'a', actual b'b'"),
        (np.eye(2), np.ones((2, 2)), "[0, 1]: recorded 0.0, actual 1.0"),
        (np.ones(2), np.ones(3), ": recorded float64[2], actual float64[3]"),
        (mf.tensor(1.0), mf.tensor(2.0), ": recorded 1.0, actual 2.0"),
        (np.array(["a", "b"]), np.array(["a", "c"]), ".flat[1]: recorded 'b', actual 'c'"),
        (httpx.Response(200), httpx.Response(201), ".status_code: recorded 200, actual 201"),
        (
            [{1}, np.eye(2), 1],
            [{1}, np.eye(2, order="F"), 1.0],
            "[2]: recorded 1, actual 1.0",
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_mismatch_names_the_first_part_that_differs(recorded, actual, told):
    with pytest.raises(ReplayMismatch) as caught:
        taped(recorded).replay(Asker(actual))
    assert told in str(caught.value)


def test_a_damaged_argument_is_an_error_when_read_and_a_mismatch_when_replayed(tmp_path):
    tape = edited(taped(np.ones(2)), tmp_path / "a", lambda data: data.update(dtype="V8"))
    with pytest.raises(TapeError, match="is never stored"):
        tape.entries[1].args  # noqa: B018
    with pytest.raises(ReplayMismatch, match="recorded <damaged value>"):
        tape.replay(Asker(np.ones(2)))


@dataclasses.dataclass
class Unreadable:
    field: int = dataclasses.field(init=False)

    def __getattr__(self, name):
        raise RuntimeError("no")


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (np.ma.masked_array([1, 2], [True, False]), "tapes do not store masks"),
        (np.zeros(1, [("a", "i4")]), "tapes do not store dtype [('a', '<i4')]"),
        (iter([]), "tapes do not store this type"),
        (httpx.Response(200, content=iter([b"a"])), "its body had not been read"),
        (Unreadable(), "reading it raised RuntimeError"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_kept_whole_is_marked_as_missing(value, reason):
    assert kept(value) == Missing(type(value).__name__, reason)


class Label(str):
    pass


def test_stand_ins_headers_and_kinds_of_text_are_kept():
    for value in (Missing("Lock", "why"), Record("app:Order", {"total": 1}), Label("a")):
        assert kept(value) == value
    assert kept(httpx.Headers({"Accept": "a", "Cookie": "b"})) == {
        "accept": "a",
        "cookie": "[redacted]",
    }


def test_a_root_model_comes_back_as_itself():
    numbers = pydantic.RootModel[list[int]]([1, 2])
    assert kept(numbers) == numbers


def test_an_os_error_keeps_its_file():
    error = kept(FileNotFoundError(2, "No such file", "a.txt"))
    assert (type(error), error.errno, error.filename) == (FileNotFoundError, 2, "a.txt")


def test_a_zone_that_this_machine_lacks_leaves_the_instant(tmp_path):
    moment = dt.datetime(2024, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
    tape = edited(taped(moment), tmp_path / "a", lambda data: data.update(zone="Mars/Olympus"))
    [found] = tape.entries[1].args
    assert (found, found.tzinfo) == (moment, dt.timezone(dt.timedelta(hours=2)))
