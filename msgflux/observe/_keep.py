"""Which tapes the flight recorder keeps, and which of them are of one kind."""

import math
import random
from collections.abc import Callable, Iterable

from msgflux.basics.internal import is_async, number
from msgflux.bridge.internal import reset_after_fork
from msgflux.errors import UsageError
from msgflux.records import Entry
from msgflux.records.internal import failures_since
from msgflux.runtime import Call


class _OwnRandom(random.Random):
    """Apart from the global generator, so that sampling disturbs no seeded program."""

    def reset(self) -> None:
        self.seed()


_random = _OwnRandom()
reset_after_fork(_random)


class KeepRule:
    """Takes the recorder's options of the same names."""

    def __init__(
        self, sample: float, slower_than: float | None, keep: Callable[[Call], object] | None
    ) -> None:
        if keep is not None and (not callable(keep) or is_async(keep)):
            raise UsageError("keep= takes a plain function of a call: keep=lambda call: ...")
        self._keep = keep
        self._sample = number("sample", sample, 0, 1)
        self._slow_ns = (
            math.inf if slower_than is None else number("slower_than", slower_than) * 1e9
        )

    def reason(self, call: Call) -> str | None:
        """Why to keep the tape of an outermost call that has ended, or `None` to drop it."""
        if call.status not in ("ok", "waiting"):
            return call.status
        if call.duration_ns > self._slow_ns:
            return "slow"
        if self._keep is not None and self._keep(call):
            return "wanted"
        return "sampled" if _random.random() < self._sample else None


def kind_of(call: Call, reason: str, entries: Iterable[Entry]) -> str:
    """What tapes that tell the same story share. Like a failure's kind, it holds no data."""
    parts = [reason, "" if call.module is None else call.name]
    if call.status == "error":  # the call's own failure, and that of the last module that failed
        failures = [*failures_since(entries, 0)]
        steps = [kind for kind, entry in failures if entry.error and entry.module_id is not None]
        parts += *(kind for kind, entry in failures if entry.id == call.id), *steps[-1:]
    return " ".join(parts)


def kind_of_failures(entries: Iterable[Entry], since_ns: int) -> str:
    """The same for the tape of a call that went on from its failures since that time."""
    kinds = {kind for kind, _ in failures_since(entries, since_ns)}
    return " ".join(["went on", *sorted(kinds)])
