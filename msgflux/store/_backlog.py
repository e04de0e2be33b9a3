"""The tapes that wait for the disk, and which of them give way when there are too many."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from msgflux.records.internal import CallLog

_MOST_TAPES = 2_000
_MOST_BYTES = 64 * 2**20


class _Waiting(NamedTuple):
    number: int
    tape: CallLog
    size: int

    @property
    def share(self) -> int:
        """What it takes of the limit that it presses harder: a place in the queue, or bytes."""
        return max(_MOST_BYTES, self.size * _MOST_TAPES)


@dataclass(slots=True)
class _Kind:
    tapes: deque[_Waiting] = field(default_factory=deque)
    share: int = 0
    overflowed: bool = False  # one did not fit, so until a write makes room the next will not

    def surplus(self) -> int:
        """The first tape of a kind never gives way. It may be the one being written."""
        return self.share - self.tapes[0].share if self.tapes else 0


class Backlog:
    """A queue for each kind of tape. The kinds take turns, so a rare one waits for no storm.

    The caller holds a lock. The collector may still add a tape in the middle of a method, by
    ending an abandoned call, so loops run over copies.

    Attributes:
        added: How many tapes have ever been added.
    """

    def __init__(self) -> None:
        self._kinds: dict[str, _Kind] = {}
        self._count = self._bytes = self.added = 0

    def __len__(self) -> int:
        return self._count

    def admits(self, kind: str) -> bool:
        """Whether there is room for a tape of this kind, or a commoner kind to make room."""
        own = self._kinds.get(kind) or _Kind()
        full = self._count >= _MOST_TAPES or self._bytes >= _MOST_BYTES or own.overflowed
        return not full or own.share < self._commonest().surplus()

    def add(self, kind: str, tape: CallLog, size: int) -> int:
        """Returns how many tapes gave way. This one may be among them."""
        self.added += 1
        waiting = _Waiting(self.added, tape, size)
        own = self._kinds.setdefault(kind, _Kind())
        own.tapes.append(waiting)
        self._tally(own, waiting, +1)
        dropped = 0
        while self._count > _MOST_TAPES or self._bytes > _MOST_BYTES:
            commonest = self._commonest()
            if len(commonest.tapes) < 2:
                break  # `admits` takes no more, so the excess is one tape
            self._tally(commonest, commonest.tapes.pop(), -1)
            commonest.overflowed = True
            dropped += 1
        return dropped

    def next(self) -> tuple[str, CallLog]:
        """The kind whose turn it is, and its oldest tape, which stays here until `finish`."""
        kind = next(iter(self._kinds))
        return kind, self._kinds[kind].tapes[0].tape

    def finish(self, kind: str) -> None:
        own = self._kinds[kind]
        self._tally(own, own.tapes.popleft(), -1)
        own.overflowed = False
        del self._kinds[kind]
        if own.tapes:
            self._kinds[kind] = own

    def holds_any_of_first(self, count: int) -> bool:
        kinds = list(self._kinds.values())
        return any(kind.tapes[0].number <= count for kind in kinds if kind.tapes)

    def _commonest(self) -> _Kind:
        return max(list(self._kinds.values()), key=_Kind.surplus)

    def _tally(self, kind: _Kind, waiting: _Waiting, sign: int) -> None:
        kind.share += sign * waiting.share
        self._bytes += sign * waiting.size
        self._count += sign
