"""Which tapes the flight recorder keeps, and which of them are of one kind."""

import math
import random
import traceback
from collections.abc import Callable, Iterable

from msgflux.basics.internal import is_async, is_internal, number
from msgflux.bridge.internal import reset_after_fork
from msgflux.errors import UsageError
from msgflux.records import Entry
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
        if call.status != "ok":
            return call.status
        if call.duration_ns > self._slow_ns:
            return "slow"
        if self._keep is not None and self._keep(call):
            return "wanted"
        return "sampled" if _random.random() < self._sample else None


def kind_of(call: Call, reason: str, entries: Iterable[Entry]) -> str:
    """What tapes that tell the same story share, in any process that runs the same code.

    It holds no data, or each tape of a storm would be a rare one. That rules out an error's
    message, and the name of a `traced` block, which is often made from a URL or an id.
    """
    parts = [reason, "" if call.module is None else call.name]
    if call.error is not None and call.status == "error":
        parts += _failed_step(entries), *sorted(_origins(call.error))
    return " ".join(parts)


def kind_of_failures(entries: Iterable[Entry], since_ns: int) -> str:
    """The same for the tape of a call that went on from its failures since that time."""
    kinds = {
        f"{'' if entry.module_id is None else entry.name} {error.type} {error.frames[-1:]}"
        for entry in entries
        if (error := entry.error) and entry.start_ns + entry.duration_ns >= since_ns
    }
    return " ".join(["went on", *sorted(kinds)])


def _failed_step(entries: Iterable[Entry]) -> str:
    """The path of the last module that failed. It tells apart steps that share their code."""
    step = block = ""
    for entry in entries:
        if entry.error is not None:
            if entry.module_id is None:
                block = entry.path
            else:
                step = entry.path.removeprefix(block)
    return step


def _origins(error: BaseException) -> set[str]:
    """The types of an error, its causes and its members, and the lines that they passed."""
    found, todo, seen = set(), [error], set()
    while todo:
        if id(error := todo.pop()) in seen:
            continue
        seen.add(id(error))
        status = getattr(vars(error).get("response"), "status_code", "")  # of an HTTP error
        found.add(f"{type(error).__module__}.{type(error).__qualname__}{status}")
        for frame, line in traceback.walk_tb(error.__traceback__):
            if not is_internal(frame):
                found.add(f"{frame.f_code.co_qualname}:{line}")
        if error.__cause__ is not None:
            todo.append(error.__cause__)
        if isinstance(error, BaseExceptionGroup):
            todo += error.exceptions
    return found
