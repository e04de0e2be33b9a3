"""Which tapes the flight recorder keeps."""

import math
import random
from collections.abc import Callable

from msgflux.basics.internal import is_async, number
from msgflux.bridge.internal import reset_after_fork
from msgflux.errors import UsageError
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

    def wants(self, call: Call) -> bool:
        """Whether to keep the tape of an outermost call that has ended."""
        return (
            call.status == "error"
            or call.duration_ns > self._slow_ns
            or _random.random() < self._sample
            or (self._keep is not None and bool(self._keep(call)))
        )
