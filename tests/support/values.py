"""A value of every kind that a tape stores."""

import dataclasses
import datetime as dt
import decimal
import enum
import pathlib
import typing
import uuid

import numpy as np
import pydantic

import msgflux as mf


class Colour(enum.Enum):
    RED = "red"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(typing.NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    corner: Point
    colour: Colour = Colour.RED


class Order(pydantic.BaseModel, extra="allow"):
    total: int = pydantic.Field(alias="Total")
    boxes: list[Box] = []

    @pydantic.field_validator("total")
    @classmethod
    def in_cents(cls, total):
        return total * 100


PLAIN = [
    *(
        None,
        True,
        0,
        -(2**53),
        2**53 + 1,
        -(10**400),
        0.1,
        -0.0,
        float("inf"),
        float("-inf"),
        float("nan"),
    ),
    *("", "é\u2028😀\n\x00", "\ud800", "\ud83d\ude00", b"", b"\xff\x00", bytearray(b"ab")),
    *(
        (),
        (1, [2]),
        {1},
        frozenset("a"),
        range(1, 9, 2),
        {"$": "tuple"},
        {1: 2, (3,): None, "1": 4},
    ),
    dt.date(2024, 2, 29),
    dt.time(1, 2, 3, 4),
    dt.datetime(2024, 2, 29, 1, 2, tzinfo=dt.timezone(dt.timedelta(hours=-3))),
    dt.timedelta(-1, 2, 3),
    *(decimal.Decimal("1.10"), uuid.UUID(int=7), pathlib.Path("a/b")),
    *(np.float32(0.1), np.int8(-1), np.True_, np.str_("a"), np.datetime64("2024-02-29")),
    np.arange(6, dtype=">u2").reshape(2, 3).T,
    np.empty((0, 2)),
    np.array(1.5),
    np.array([["a", "bc"]]),
    np.array([[1], None], dtype=object),
    mf.tensor([[1.5, np.nan]], np.float32),
]
TYPED = [Colour.RED, Access.READ | Access.WRITE, Box(Point(1, 2)), Order(Total=3, note="extra")]


def same(a, b):
    """Equal, and of the same types all the way down."""
    if type(a) is not type(b):
        return False
    if isinstance(a, mf.Tensor):
        return same(a.value(), b.value())
    if isinstance(a, np.ndarray | np.generic):
        return a.dtype == b.dtype and a.shape == b.shape and same(a.tolist(), b.tolist())
    if isinstance(a, dict):
        return same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return repr(a) == repr(b) if isinstance(a, float) else a == b
