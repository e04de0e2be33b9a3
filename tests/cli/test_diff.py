import dataclasses
from contextlib import suppress

import anyio
import httpx
import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn

ROOT = (None, "", 0, 1000)


@dataclasses.dataclass
class Order:
    items: list


def save(name, module, *args, values=True):
    with mf.Tape(values=values) as tape, suppress(KeyError):
        module(*args)
    tape.save(name)


def returning(value):
    return nn.Lambda(lambda: value)


def report(run):
    status, out, _ = run("diff", "a", "b")
    assert status == 1
    return [line.strip() for line in out.splitlines()]


@pytest.mark.parametrize(
    ("first", "second", "where", "shown"),
    [
        (1, 1.0, "output", ("1", "1.0")),
        ([1], [True], "output[0]", ("1", "True")),
        ("a token=1", "b token=2", "output", ("'a token=[redacted]'", "'b token=[redacted]'")),
        (KeyError("a"), KeyError("b"), "output.message", ("\"'a'\"", "\"'b'\"")),
        ([1], (1,), "output", ("[1]", "(1,)")),
        ([1], [1, None], "output[1]", ("nothing", "None")),
        ({"a": Order([1, 2])}, {"a": Order([1, 3])}, "output['a'].items[1]", ("2", "3")),
        ({1: "x"}, {1: "y"}, "output[1]", ("'x'", "'y'")),
        (np.eye(2), np.diag([1.0, 2]), "output[1, 1]", ("1.0", "2.0")),
        (mf.tensor(1.0), mf.tensor(2.0), "output", ("1.0", "2.0")),
        (np.ones(2), np.ones(2, "f4"), "output", ("float64[2]", "float32[2]")),
        (np.array(["a"]), np.array(["b"]), "output.flat[0]", ("'a'", "'b'")),
        ("x" * 500 + "a", "x" * 500, "output[480:]", (repr("x" * 20 + "a"), repr("x" * 20))),
        (httpx.Response(200, text="a"), httpx.Response(200), "output.content", ("b'a'", "b''")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_first_difference_in_a_value_is_named(run, first, second, where, shown):
    save("a", returning(first))
    save("b", returning(second))
    assert report(run)[1:] == [where, f"a: {shown[0]}", f"b: {shown[1]}"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"a": 1, 2: float("nan")}, {2: float("nan"), "a": 1}),
        (np.array([[np.nan, 1], [2, 3]]), np.array([[np.nan, 1], [2, 3]], order="F")),
        (httpx.Response(200, headers={"date": "1"}), httpx.Response(200, headers={"date": "2"})),
    ],
)
def test_equal_values_agree(run, first, second):
    save("a", returning(first))
    save("b", returning(second))
    assert run("diff", "a", "b") == (0, "The tapes agree, values too.\n", "")


def test_without_values_only_specs_count(run):
    save("a", returning([1]))
    save("b", returning([2]))
    assert run("diff", "--no-values", "a", "b").status == 0
    save("b", returning([2]), values=False)
    assert run("diff", "a", "b").out == "The tapes agree; values were not compared.\n"
    save("b", returning([1, 2]), values=False)
    assert report(run)[1:] == ["output", "a: list[1]", "b: list[2]"]


@pytest.mark.parametrize("stamp", ["flow.item", "flow.branch", None])
def test_concurrent_siblings_may_begin_in_any_order(run, write, stamp):
    def call(key, start):
        fields = {"outputs": [["output", "list", [key], None]]}
        fields |= {"attributes": {stamp: key}} if stamp else {"inputs": fields["outputs"]}
        return 0, "step", start, 100, fields

    write("a", ROOT, call(0, 1), call(1, 2))
    write("b", ROOT, call(1, 1), call(0, 2))
    assert run("diff", "a", "b").status == 0
    write("a", ROOT, call(0, 1), call(1, 200))
    write("b", ROOT, call(1, 1), call(0, 200))
    assert run("diff", "a", "b").status == (0 if stamp else 1)


def test_the_failure_is_named_and_not_the_sibling_that_it_cancelled(run):
    async def look_up(key):
        if key == "slow" and not table:
            await anyio.sleep_forever()
        return table[key]

    table = {"slow": 1, "fast": 2}
    save("a", nn.Map(look_up), ["slow", "fast"])
    table = {}
    save("b", nn.Map(look_up), ["slow", "fast"])
    assert report(run) == [
        "The tapes part at step (look_up), item 1",
        "status",
        "a: ok",
        "b: error (KeyError: 'fast')",
    ]


def test_an_added_call_is_named_before_what_follows_it(run, write):
    write("a", ROOT, (0, "last", 50, 1))
    write("b", ROOT, (0, "new", 1, 1), (0, "last", 50, 1, {"status": "error"}))
    assert report(run) == ["The tapes part at new (new)", "call", "a: not made", "b: ok"]


def test_a_cancellation_alone_is_a_difference(run, write):
    write("a", ROOT, (0, "x", 1, 1))
    write("b", ROOT, (0, "x", 1, 1, {"status": "cancelled"}))
    assert report(run)[1:] == ["status", "a: ok", "b: cancelled"]


def test_messages_count_only_where_both_tapes_have_them(run, write):
    def failing(name, message):
        error = {"type": "E", "message": message, "frames": [name]}
        write(name, (*ROOT, {"status": "error", "error": error}))

    failing("a", "one")
    failing("b", None)
    assert run("diff", "a", "b").status == 0
    failing("b", "two")
    assert report(run)[1:] == ["E message", "a: 'one'", "b: 'two'"]


def test_calls_that_were_dropped_are_warned_of(run):
    with mf.Tape(max_entries=1) as tape:
        nn.Sequential(abs, abs)(1)
    tape.save("a")
    status, _, err = run("diff", "a", "a")
    assert status == 0
    assert "a lacks 2 of its calls" in err


def test_another_module_another_argument_and_another_error_are_named(run, write):
    write("a", ROOT)
    write("b", (*ROOT, {"name": "Other"}))
    assert report(run)[1:] == ["module", "a: Root", "b: Other"]
    for name in "ab":
        error = {"type": name.upper(), "message": "no", "frames": []}
        write(name, (*ROOT, {"status": "error", "error": error}))
    assert report(run)[1:] == ["error", "a: A: no", "b: B: no"]
    save("a", nn.Lambda(lambda x: 0), 1)
    save("b", nn.Lambda(lambda x: 0), 2)
    assert report(run)[1:] == ["x", "a: 1", "b: 2"]
