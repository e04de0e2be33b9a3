"""Checked by mypy and pyright, never run. Each `ignore` marks a line that both must reject."""

# pyright: reportUnnecessaryTypeIgnoreComment=error

from typing import assert_type

import msgflux as mf
import msgflux.nn as nn


class Plain(nn.Module):
    def forward(self, text: str, *, n: int = 1) -> list[str]:
        return [text] * n


class AsyncOnly(nn.Module):
    async def aforward(self, key: int) -> bytes:
        return bytes(key)


class Both(nn.Module):
    """The two differ, to show which of them each way of calling sees."""

    def forward(self, x: str) -> str:
        return x

    async def aforward(self, x: int) -> int:
        return x


class Child(Plain):
    pass


def plain_calls(m: Plain, both: Both, child: Child) -> None:
    assert_type(m("a", n=2), list[str])
    assert_type(child("a"), list[str])
    assert_type(child.eval(), Child)
    assert_type(both("a"), str)
    assert_type(nn.Linear(2, 3)([1.0, 2.0]), mf.Tensor)

    m(1)  # type: ignore[arg-type]
    m()  # type: ignore[call-arg]
    m("a", size=2)  # type: ignore[call-arg]
    both(1)  # type: ignore[arg-type]


async def async_calls(m: Plain, only: AsyncOnly, both: Both) -> None:
    assert_type(await m.acall("a", n=2), list[str])
    assert_type(await only.acall(1), bytes)
    assert_type(await both.acall(1), int)

    await m.acall(1)  # type: ignore[arg-type]
    await only.acall("a")  # type: ignore[arg-type]
    await only.acall()  # type: ignore[call-arg]
    await both.acall("a")  # type: ignore[arg-type]
    m.acall("a")  # type: ignore[unused-coroutine]


def other_calls(only: AsyncOnly, m: Plain) -> None:
    """These have no `forward` of their own to check against, and must be accepted."""
    only(1)
    (m >> len)("a")
    nn.Sequential(m, len)("a")
