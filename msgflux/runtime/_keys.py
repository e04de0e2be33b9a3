"""A call's key, which names its place in a run, and what timing decided in the call.

A key is a digest of the caller's key, the name by which the caller knows the call, and its branch
or item. So it is the same in every run of a pipeline, in whatever order calls start. Attempts,
an agent's turns, the order of its tool calls and `traced` blocks are no part of it, and adding or
removing a wrapper such as `Retry` does not change the keys inside. Tapes store keys, so the formula
must not change.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import operator
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypedDict

from msgflux.basics.internal import relative

Label = int | str  # names a branch or an item
_DIGEST = "digest."  # no branch's name starts so, since none holds a dot


# An alternative is a branch of a `Fallback` or a `Race`: another way to the same result.
PositionKind = Literal["branch", "alternative", "item", "tool", "attempt", "turn"]
_SHOWN_AS = {"alternative": "branch", "tool": "item"}


class Position(NamedTuple):
    """Which of its caller's branches, items, attempts, turns or tool calls a call belongs to.

    Attributes:
        attributes: More attributes for the call.
    """

    kind: PositionKind
    label: Label
    attributes: Mapping[str, object] = {}

    @property
    def shown_as(self) -> str:
        """The word for it among the call's attributes, after `flow.`."""
        return _SHOWN_AS.get(self.kind, self.kind)


class Decisions(TypedDict, total=False):
    """What timing decided in a call of a flow module. A replay follows it, and does not wait."""

    attempts: int  # how many a Retry made
    winner: int  # the branch that won a Race
    failed: Label  # the branch or item whose failure was raised
    committed: int  # the branch of a Fallback that had delivered output when it failed
    expired: bool  # a Timeout's time ran out
    refused: bool  # a Limit had no room
    batch_size: int  # how many calls a Batch merged
    lost: bool  # a Remote lost its replica; true if another attempt might succeed


def stored_label(label: Label) -> Label:
    """A label as a file holds it. A branch's name may be one that the redactor removes."""
    if isinstance(label, int) or label.startswith(_DIGEST):
        return label
    return _DIGEST + digest(label)


class Place(NamedTuple):
    """Where a call is made from: all that its key takes from the calls around it.

    Attributes:
        key: The key of the nearest call that is no wrapper, or `""` if there is none.
        path: The path of that call.
        labels: The branches and items entered since that call.
        wrappers: The names of the wrappers entered since that call.
        block: The path of the innermost `traced` block since that call, or `""`.
    """

    key: str = ""
    path: str = ""
    labels: tuple[str, ...] = ()
    wrappers: tuple[str, ...] = ()
    block: str = ""

    def at(self, position: Position | None) -> Place:
        """This place, within a branch or an item. An outermost call is a branch of nothing."""
        if position is None or position.kind in ("attempt", "turn", "tool") or not self.key:
            return self
        return self._replace(labels=(*self.labels, f"{position.shown_as}={position.label}"))

    def key_of(self, name: str, path: str, wrapper: bool) -> str:
        """The key of a call made from here."""
        if not self.key:
            known_as = "" if wrapper else name
        elif self.block and (in_block := relative(path, self.block)):
            known_as = in_block  # a block's name may be made from data, so it is left out
        else:
            known_as = _path_between(self.path, path)
        return self.key_for(known_as, name, wrapper)

    def key_for(self, known_as: str, name: str, wrapper: bool) -> str:
        """The key that a call made from here has, if its caller knows it as `known_as`."""
        nesting = [name, self.wrappers.count(name)] if wrapper else None
        return digest([self.key, known_as, self.labels, nesting])

    def in_call(self, key: str, name: str, path: str, wrapper: bool) -> Place:
        """The place inside a call that was made from here."""
        return self._replace(wrappers=(*self.wrappers, name)) if wrapper else Place(key, path)

    def in_block(self, path: str) -> Place:
        """The place inside a `traced` block that was entered here."""
        return self._replace(block=path)


def _path_between(start: str, end: str) -> str:
    """Like a relative file path, with a `^` for each level up. A shared module needs those."""
    ours, theirs = (path.split(".") if path else [] for path in (start, end))
    shared = len(list(itertools.takewhile(bool, map(operator.eq, ours, theirs))))
    return "^" * (len(ours) - shared) + ".".join(theirs[shared:])


def digest(data: object) -> str:
    """32 hex digits that stand for JSON data."""
    text = json.dumps(data, separators=(",", ":"), sort_keys=True)
    return hashlib.blake2b(text.encode("ascii"), digest_size=16).hexdigest()
