"""Where a call stands in the call tree, in a form that a recorded and a live call can share."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from msgflux.values.internal import STAMPS


class Spot(NamedTuple):
    """What a call hands down to those inside it.

    A wrapper is no part of a place, so it hands down its own caller's, and only adds its stamps.
    """

    place: int = 0  # of the nearest call that is no wrapper; 0 above the outermost
    path: str = ""  # of that call
    stamps: tuple[str, ...] = ()
    wrappers: tuple[str, ...] = ()
    block: str = ""  # the path of the traced block since that call, if there is one


class Places:
    """Gives each place a number, so that one deep in the tree is as cheap to compare as any."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def enter(
        self,
        spot: Spot,
        path: str,
        name: str,
        attributes: Mapping[str, Any],
        *,
        wraps: bool,
        known_by: str,
    ) -> tuple[int, Spot]:
        """The place of a call made from `spot`, and the spot of those made from it.

        `known_by` tells it from its siblings.
        """
        stamps = spot.stamps
        if spot.place:  # the call that a replay starts from is no branch of anything
            stamps += tuple(f"{key}={attributes[key]}" for key in STAMPS if key in attributes)
        wrapper = (name, spot.wrappers.count(name)) if wraps else None
        key = (spot.place, known_by, stamps, wrapper)
        place = self._numbers.setdefault(key, len(self._numbers) + 1)
        if wraps:
            return place, spot._replace(stamps=stamps, wrappers=(*spot.wrappers, name))
        return place, Spot(place, path)
