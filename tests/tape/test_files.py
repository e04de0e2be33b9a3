"""Saving and loading."""

import datetime as dt
import gzip
import json
import random
import sys
import tracemalloc
import warnings
import zoneinfo
from pathlib import Path

import httpx
import numpy as np
import pydantic
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import TapeError, UsageError
from msgflux.tape import Missing, Record
from tests.support.values import PLAIN, TYPED, Box, Colour, Point, same

SAMPLE = Path(__file__).parents[1] / "samples" / "tape-v1.jsonl"
FIELDS = "id parent_id module_id name path inputs outputs params status error start_ns duration_ns"
FIELDS += " attributes grad_norm backward_ns"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def taped(*values):
    with mf.Tape(values=True) as tape:
        for value in values:
            nn.Lambda(lambda x, again: x)(value, again=value)
    return tape


def reloaded(tape, path):
    tape.save(path)
    return mf.Tape.load(path)


def outputs(tape):
    return [entry.output for entry in tape.entries]


@pytest.mark.parametrize("name", ["run.jsonl", "run.jsonl.gz"])
def test_every_field_survives(name, tmp_path):
    def check(y):
        mf.annotate(cache=("miss", 1), ratio=float("inf"))
        raise KeyError("no")

    model = nn.Sequential(nn.Linear(2, 1), nn.Fallback(check, np.negative))
    tape = mf.Tape(grad=True, error_messages=True, max_entries=4)
    with mf.ExecutionContext(metadata={"id": 7}), tape:
        model(np.ones(2)).backward([np.inf])
    loaded = reloaded(tape, tmp_path / name)
    assert (loaded.id, loaded.metadata, loaded.dropped) == (tape.id, {"id": 7}, 1)
    for field in FIELDS.split():
        assert [getattr(e, field) for e in loaded.entries] == [
            getattr(e, field) for e in tape.entries
        ]
    assert str(loaded) == str(tape)
    assert (tmp_path / name).read_bytes().startswith(b"\x1f\x8b") is name.endswith(".gz")


def random_value(rng, depth=3):
    if depth == 0 or rng.random() < 0.3:
        text = "".join(
            chr(rng.choice([rng.randrange(0x110000), rng.randrange(128)])) for _ in range(3)
        )
        return rng.choice([*PLAIN, text, rng.randbytes(3), rng.getrandbits(70), rng.gauss(0, 1e9)])
    members = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    keys = rng.sample(["a", "$", "\ud800", 1, 2.5, None, (1, "b"), b"k"], len(members))
    return rng.choice([members, tuple(members), dict(zip(keys, members, strict=True))])


def test_values_survive(path):
    rng = random.Random(0)
    values = [*PLAIN, *(random_value(rng) for _ in range(300))]
    loaded = reloaded(taped(*values), path)
    first = path.read_bytes()
    for value, entry in zip(values, loaded.entries, strict=True):
        assert same(
            [entry.args, entry.kwargs, entry.output], [(value,), {"again": value}, value]
        ), value
    loaded.save(path)
    assert path.read_bytes() == first


def test_typed_values_are_rebuilt_where_their_classes_are_known(path):
    root = pydantic.RootModel[list[int]]([1])
    moment = dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
    tape = taped(*TYPED, root, moment)
    assert same(outputs(tape), [*TYPED, root, moment])
    assert outputs(tape)[3].model_fields_set == {"total", "note"}
    assert outputs(tape)[-1].fold == 1
    box = outputs(reloaded(tape, path))[2]
    assert (type(box), box.type) == (Record, f"{Box.__module__}:Box")
    assert repr(box) == "Box(corner=Point(x=1, y=2), colour=Colour(name='RED', value='red'))"
    assert Box(Point(1, 2), Colour.RED) == outputs(tape)[2]


def test_responses_survive(path, server):
    server.handler = lambda e: e.reply(gzip.compress(b"[1]"), 404, {"Content-Encoding": "gzip"})
    response = httpx.get(server.url + "/a?q=1", trust_env=False)
    with pytest.raises(httpx.HTTPStatusError) as raised:
        response.raise_for_status()
    again, error = outputs(reloaded(taped(response, raised.value), path))
    assert (again.status_code, again.json(), again.headers, again.url) == (
        404,
        [1],
        response.headers,
        response.url,
    )
    assert (type(error), str(error)) == (httpx.HTTPStatusError, str(raised.value))
    assert (error.response.json(), error.request.method) == ([1], "GET")


class Refused(ConnectionError):
    def __init__(self, host, *, retry_after):
        super().__init__(f"{host} refused")
        self.retry_after = retry_after


def test_exceptions_survive(path):
    with pytest.raises(pydantic.ValidationError) as invalid:
        pydantic.TypeAdapter(int).validate_python("x")
    errors = [
        Refused("db", retry_after=2),
        FileNotFoundError(2, "No such file", "a.txt"),
        KeyError(("a", 1)),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        json.JSONDecodeError("bad", "{", 1),
        ExceptionGroup("many", [KeyError(1)]),
    ]
    *found, stand_in = outputs(reloaded(taped(*errors, invalid.value), path))
    assert [(type(e), str(e), vars(e)) for e in found] == [
        (type(e), str(e), vars(e)) for e in errors
    ]
    assert isinstance(stand_in, ValueError)
    assert (type(stand_in).__name__, str(stand_in)) == ("ValidationError", str(invalid.value))


def test_loading_imports_nothing_that_the_file_names(path):
    taped(Refused("db", retry_after=2), Colour.RED).save(path)
    path.write_text(
        path.read_text().replace(Refused.__module__, "this").replace(Colour.__module__, "this")
    )
    error, colour = outputs(mf.Tape.load(path))
    assert "this" not in sys.modules
    assert (isinstance(error, ConnectionError), str(error), error.retry_after) == (
        True,
        "db refused",
        2,
    )
    assert type(colour) is Record


def test_what_is_too_large_or_too_deep_is_marked_as_missing(path):
    deep = []
    for _ in range(100):
        deep = {1: deep}
    text, array, nested, other = outputs(
        reloaded(taped("x" * 2**25, np.zeros(2**22), deep, object()), path)
    )
    assert (text, array.reason) == (Missing("str", "larger than 16 MiB"), "larger than 16 MiB")
    assert "nested more than 64 deep" in repr(nested)
    assert other == Missing("object", "tapes do not store this type")


def test_the_sample_of_version_1_opens_whole():
    tape = mf.Tape.load(SAMPLE)
    assert (tape.metadata, tape.dropped) == ({"request_id": "r1"}, 0)
    assert [(e.path, e.name, e.status) for e in tape.entries] == [
        ("", "Sequential", "ok"),
        ("0", "Retry", "ok"),
        ("0", "fetch", "error"),
        ("0", "fetch", "ok"),
        ("1", "Linear", "ok"),
    ]
    plain, typed, response = tape.entries[0].args[0]
    assert same(plain, PLAIN)
    assert (typed[3].fields["total"], response.json()) == (300, {"password": "[redacted]"})
    assert (tape.entries[2].error.message, tape.entries[4].grad_norm) == ("down", 1)


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n \n" + data.replace(b"\n", b"\n\t\n\n"),
        lambda data: data.rstrip(),
        lambda data: data.decode().encode("utf-16"),
        lambda data: gzip.compress(b"\xef\xbb\xbf" + data),
    ],
)
def test_a_file_saved_another_way_reads_the_same(resave, path):
    path.write_bytes(resave(SAMPLE.read_bytes()))
    mf.Tape.load(path).save(path)
    assert path.read_bytes() == SAMPLE.read_bytes().replace(b'"version":1', b'"version":2')


@pytest.mark.parametrize(
    "tear",
    [
        lambda data: data[:-20],
        lambda data: data[: data.rindex(b"\n", 0, -1)],
        lambda data: gzip.compress(data, 0)[:-30],
    ],
)
def test_a_torn_file_gives_the_rest_with_a_warning(tear, path):
    path.write_bytes(tear(SAMPLE.read_bytes()))
    with pytest.warns(UserWarning, match="1 of its 5 entries"):
        tape = mf.Tape.load(path)
    assert (len(tape.entries), tape.dropped) == (4, 1)


def header(data):
    return data[: data.index(b"\n") + 1]


def bomb(data, chunk, times):
    return gzip.compress(header(data)) + gzip.compress(chunk) * times


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data.replace(b'"version":1', b'"version":3'), "version 3.*Upgrade"),
        (lambda data: data.replace(b'"version":1', b'"version":true'), "version is missing"),
        (lambda data: b"", "it is empty"),
        (lambda data: b"\xef\xbb\xbf\r\n \n", "it is empty"),
        (lambda data: gzip.compress(b""), "it is empty"),
        (lambda data: b"text,category\n", "no msgflux tape"),
        (lambda data: b"\x89PNG\r\n", "no msgflux tape"),
        (lambda data: data[len(header(data)) :], "no msgflux tape"),
        (lambda data: data + data, "line 7: more follows"),
        (lambda data: data.replace(b'"name":"Retry"', b'"name":Retry'), "line 3: it is not JSON"),
        (
            lambda data: data.replace(b'"status":"error"', b'"status":"odd"'),
            "line 4: status is damaged",
        ),
        (lambda data: data.replace(b'"parent_id":null', b'"parent_id":99'), "parent 99"),
        (lambda data: data.replace(b'{"id":2,', b'{"id":1,'), "id 1 is used twice"),
        (lambda data: data.replace(b'"entries":5', b'"entries":1000001'), "1,000,000 entries"),
        (lambda data: header(data) + b"[" * 300 + b"]" * 300, "nested deeper"),
        (lambda data: header(data) + b"[" * 200_000, "nested deeper"),
        (lambda data: gzip.compress(data)[:10] + data, "compression is damaged"),
        (lambda data: bomb(data, b"x" * 2**20, 2000), "longer than the limit of 64 MiB"),
        (lambda data: bomb(data, b" " * 2**20 + b"\n", 2000), "over the limit of 512 MiB"),
        (lambda data: bomb(data, b"\n" * 2**20, 2000), "3,000,000 lines"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(damage, cause, path):
    path.write_bytes(damage(SAMPLE.read_bytes()))
    with pytest.raises(TapeError, match=rf"run\.jsonl.*{cause}"):
        mf.Tape.load(path)


def test_a_huge_file_is_refused_unread(path):
    with path.open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(TapeError, match="512 MiB"):
        mf.Tape.load(path)


def mutate_bytes(rng, data):
    at = rng.randrange(len(data))
    return (
        data[:at]
        + rng.choice([b"", rng.randbytes(1), b"9" * 12, b"-", b"\n"])
        + data[at + rng.randrange(3) :]
    )


def mutate_json(rng, data):
    lines = [json.loads(line) for line in data.splitlines()]
    places, stack = [], [lines]
    while stack:
        item = stack.pop()
        for key in item if isinstance(item, dict) else range(len(item)):
            places.append((item, key))
            if isinstance(item[key], dict | list):
                stack.append(item[key])
    item, key = rng.choice(places)
    odd = [
        None,
        -1,
        10**12,
        1e999,
        "",
        "\ud800",
        "(9999999999,)f8",
        [],
        [10**12] * 2,
        {},
        {"$": "x"},
        "tensor",
    ]
    item[key] = rng.choice(odd)
    return "\n".join(map(json.dumps, lines)).encode()


@pytest.mark.timeout(60)
def test_mutated_files_give_only_our_error_in_bounded_memory(path):
    rng, data, refused = random.Random(0), SAMPLE.read_bytes(), 0
    mf.Tape.load(SAMPLE).entries[0].args  # noqa: B018 - so that imports are not measured
    tracemalloc.start()
    try:
        for _ in range(400):
            packed = rng.random() < 0.1
            mutate = mutate_bytes if packed else rng.choice([mutate_bytes, mutate_json])
            path.write_bytes(mutate(rng, gzip.compress(data, mtime=0) if packed else data))
            try:
                with warnings.catch_warnings(action="ignore"):
                    tape = mf.Tape.load(path)
                    str(tape)
                    [(entry.args, entry.kwargs, entry.output) for entry in tape.entries]
            except TapeError:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()
    assert 100 < refused < 400


@pytest.mark.parametrize("options", [{}, {"error_messages": True}, {"values": True}], ids=str)
def test_an_errors_message_is_saved_and_drawn_only_if_asked(options, path):
    with mf.Tape(**options) as tape, pytest.raises(ValueError, match="ann@"):
        nn.Sequential(int)("ann@example.test")
    again = reloaded(tape, path)
    shared = [path.read_text(), tape._repr_html_(), str(reloaded(again, path))]
    assert ["ann@" in text for text in shared] == [bool(options)] * 3
    assert all("ValueError" in text for text in shared)
    assert "ann@" in tape.entries[0].error.message


def test_text_from_the_environment_does_not_pass_for_a_flag():
    with pytest.raises(UsageError, match="error_messages= takes True or False, not 'false'"):
        mf.Tape(error_messages="false")
