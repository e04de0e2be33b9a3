"""The external calls of a forward pass, kept so that its backward pass repeats none."""

from msgflux.nn import Module
from msgflux.ray._wire import pack, unpack
from msgflux.records.internal import CallLog
from msgflux.replay.internal import Player, Rebuilder
from msgflux.runtime import Call, ForwardHooks
from msgflux.runtime.internal import tracked
from msgflux.values.internal import VERBATIM

_NO_LIMIT = 2**62


def _log(*, values: bool) -> CallLog:
    return CallLog(values=values, max_entries=_NO_LIMIT, policy=VERBATIM)


class Answers(ForwardHooks):
    """A tape to recompute from. Only external calls have values, so no activation is copied."""

    def __init__(self) -> None:
        self._calls, self._answers = _log(values=False), _log(values=True)

    def on_forward_begin(self, call: Call) -> None:
        self._calls.begin(tracked(call))
        if call.module is not None and call.module.external:
            self._answers.begin(tracked(call))

    def on_forward_end(self, call: Call) -> None:
        self._calls.end(tracked(call))
        self._answers.end(tracked(call))

    def packed(self) -> bytes:
        self._calls.close()
        for entry in self._answers.entries:
            self._calls.by_id[entry.id]._values = entry._values
        return pack((self._calls.entries, self._answers.classes)).data


def player_of(packed: bytes, step: Module) -> Player:
    log = _log(values=True)
    log.entries, log.classes = unpack(packed)[0]
    return Player(log, log.entries[0], step, Rebuilder(log.classes, (), step))
