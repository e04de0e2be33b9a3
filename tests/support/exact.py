"""Trips through a tape's file, and classes that are hard to bring back from one."""

import contextlib
import dataclasses
import json
import tempfile
import threading
from pathlib import Path

import pydantic

import msgflux as mf
import msgflux.nn as nn


def outside(function):
    return nn.Sequential(nn.Lambda(function, external=True))


def raising(error):
    def fail():
        raise error

    return fail


@contextlib.contextmanager
def file_of(tape):
    with tempfile.TemporaryDirectory() as folder:
        tape.save(path := Path(folder, "run.jsonl"))
        yield path


def saved(tape):
    """The lines of its file: the header, and then the entries."""
    with file_of(tape) as path:
        return [json.loads(line) for line in path.read_bytes().splitlines()]


def loaded(lines):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.jsonl")
        path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return mf.Tape.load(path)


def record(module, *args):
    """Gives the tape after a trip through a file, and the output or the error."""
    with mf.Tape(values=True) as tape:
        try:
            outcome = module(*args)
        except Exception as error:
            outcome = error
    with file_of(tape) as path:
        return mf.Tape.load(path), outcome


def lines_of(module):
    """The lines of the file of one call, which must succeed."""
    with mf.Tape(values=True) as tape:
        module()
    return saved(tape)


def stored(value):
    """What a file holds for a value."""
    return lines_of(nn.Lambda(lambda: value))[-1]["values"]["output"]


def as_version_1(lines):
    header, *entries = lines
    added = ("key", "key_seed", "position", "external", "decisions")
    entries = [{name: entry[name] for name in entry if name not in added} for entry in entries]
    return [header | {"version": 1}, *entries]


def replayed_from(form, *types, version=2):
    """Gives a value back from a file that holds this for it."""
    module = outside(lambda: None)
    lines = lines_of(module)
    for line in lines[1:]:
        line["values"]["output"] = form
    return loaded(as_version_1(lines) if version == 1 else lines).replay(module, types=types)


def replayed(value, *types):
    """Gives a value back from a file."""
    module = outside(lambda: value)
    found = record(module)[0].replay(module, types=types)
    assert found is not value
    assert type(found) is type(value)
    return found


class Quote(pydantic.BaseModel, extra="allow"):
    cents: int
    currency: str = "EUR"
    fees: list[int] = []
    _source: str = pydantic.PrivateAttr("list")
    _net: int

    @pydantic.field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100

    @pydantic.field_serializer("cents")
    def as_text(self, cents):
        return f"{cents / 100:.2f}"

    def model_post_init(self, context):
        self._net = self.cents
        self.fees.append(7)


@dataclasses.dataclass
class Line:
    cents: int

    def __post_init__(self):
        self.cents += 1
        self.tax = self.cents // 5


def locked_line():
    line = Line(1)
    line.lock = threading.Lock()
    return line


class Tags(list):
    def __init__(self, owner, items):
        super().__init__(items)
        self.owner = owner


class Doubling(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value * 2)
