"""A replay repeats what an external call changed in its arguments, or refuses by name."""

import collections
import copy
import threading

import numpy as np
import pytest

import msgflux.nn as nn
from msgflux.errors import TapeError
from tests.support.exact import Doubling, Line, Quote, locked_line, record, stored
from tests.support.values import Box, Point, same


def repeat(change, recorded, live):
    """Records the change of one argument, and replays that call with an equal one."""
    arguments, changed = [recorded, live], []

    def order(x):
        changed.append(change(x))

    module = nn.Sequential(lambda: arguments.pop(0), nn.Lambda(order, external=True))
    tape, outcome = record(module)
    assert outcome is None
    tape.replay(module)
    assert len(changed) == 1


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: {"a": 0, "b": 1}, lambda x: x.update(c=x.pop("a"), b=True)),
        (lambda: [3, 1, 2], list.sort),
        (lambda: {1, 2}, lambda x: x.symmetric_difference_update({2, 3})),
        (lambda: collections.deque([1, 2], 2), lambda x: x.append(3)),
        (lambda: collections.OrderedDict(a=1, b=2), lambda x: (x.move_to_end("a"), x.update(b=3))),
        (lambda: collections.OrderedDict(a=1, b=2), lambda x: x.move_to_end("a")),
        (lambda: [1], lambda x: x.__setitem__(0, True)),
        (lambda: Doubling(a=1), lambda x: x.update(a=2)),
        (lambda: bytearray(b"a"), lambda x: x.extend(b"b")),
        (lambda: np.zeros(2), lambda x: x.fill(1)),
        (lambda: np.array(["long", "b"]), lambda x: x.fill("c")),
        (lambda: ([], 1), lambda x: x[0].append(1)),
        (lambda: [(1, 2), (3,), Point(1, 2)], lambda x: x.__init__([(1, 3), (), Point(1, 3)])),
        (lambda: Line(1), lambda x: vars(x).update(cents=vars(x).pop("tax"))),
        (lambda: Quote(cents=1), lambda x: (setattr(x, "note", 1), setattr(x, "_net", 2))),
    ],
)
def test_a_change_to_an_argument_is_repeated(make, change):
    recorded, live = make(), make()
    repeat(change, recorded, live)
    assert same(live, recorded)
    assert repr(stored(live)) == repr(stored(recorded)) != repr(stored(make()))  # True is not 1


def test_a_repeated_change_reaches_the_members_that_the_caller_holds():
    first, second, third = live = [{"n": 0}, {"n": 0}, {"n": 5}]
    repeat(lambda x: x[0].update(n=1), copy.deepcopy(live), live)
    assert (first, second) == ({"n": 1}, {"n": 0})
    repeat(lambda x: x.__setitem__(0, x.pop()), copy.deepcopy(live), live)
    assert (live[0] is third, live[1] is second, first) == (True, True, {"n": 1})


def test_a_repeated_change_replaces_a_frozen_member():
    box = Box(Point(1, 2))
    repeat(lambda x: x.__setitem__(0, Box(Point(3, 4))), [box], live := [box])
    assert (live, box) == ([Box(Point(3, 4))], Box(Point(1, 2)))


def test_a_repeated_change_leaves_secrets_and_what_was_not_stored():
    def make():
        return {"password": "a", "url": "http://a/?key=b", "line": locked_line(), "cents": 0}

    live = make()
    expected, lock = live | {"cents": 5}, live["line"].lock
    repeat(lambda x: x.update(cents=5), make(), live)
    assert live == expected
    assert live["line"].lock is lock


@pytest.mark.parametrize(
    ("make", "change", "why"),
    [
        (
            lambda: {"lock": None},
            lambda x: x.update(lock=[threading.Lock()]),
            "the lock that it added was not recorded",
        ),
        (dict, lambda x: x.update({"Bearer abcdefghij": 1}), "keys in it was redacted"),
        (
            lambda: np.zeros(2),
            lambda x: x.resize(3, refcheck=False),
            "ndarray cannot be given that value in place",
        ),
    ],
)
def test_a_change_that_cannot_be_repeated_is_refused(make, change, why):
    with pytest.raises(TapeError, match=f"changed an argument of order.*{why}"):
        repeat(change, make(), make())
