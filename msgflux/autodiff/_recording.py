"""What the operations that one tape records have in common."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Protocol


class Listener(Protocol):
    """Is told what a backward pass found, for the operations recorded while it listened."""

    @property
    def watched(self) -> Collection[int]:
        """The keys of the values whose gradients it wants measured."""

    def report(self, squares: Mapping[int, float], elapsed: Mapping[int | None, int]) -> None:
        """Takes sums of squares by value key, and nanoseconds by call id."""


class Recording:
    """What the operations recorded in one block have in common.

    Attributes:
        folded: Set once a checkpoint has put one node in the place of these operations.
    """

    __slots__ = ("folded", "listeners", "open", "outer")

    def __init__(self, listeners: tuple[Listener, ...], outer: Recording | None) -> None:
        self.listeners = listeners
        self.outer = outer
        self.open = True
        self.folded = False
