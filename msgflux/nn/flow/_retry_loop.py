"""The one retry loop, which serves `Retry` and the models."""

import math
import numbers
import random
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import anyio

from msgflux.bridge.internal import Mode

T = TypeVar("T")

Errors = type[BaseException] | tuple[type[BaseException], ...]

_LONGEST_WAIT = 60.0  # seconds; if a server asks for more, the caller had better know at once
_jitter = random.SystemRandom()  # no seed and no fork can make two processes retry in step


class Backoff(NamedTuple):
    """The pauses between attempts, in seconds. They double, and each is jittered by up to half.

    Attributes:
        first: The pause after the first failure.
        longest: Where the doubling stops.
    """

    first: float
    longest: float

    def pause(self, failures: int, error: Exception) -> float | None:
        """How long to wait after this many failures, or `None` if the error rules another out."""
        asked = getattr(error, "retry_after", None)
        least = float(asked) if isinstance(asked, numbers.Real) and math.isfinite(asked) else 0
        if least > _LONGEST_WAIT or not is_retryable(error):
            return None
        doubled = min(self.first * 2.0 ** min(failures - 1, 64), self.longest)
        return max(doubled * _jitter.uniform(0.5, 1.5), least)


async def retry(
    attempt: Callable[[int], Awaitable[T]],
    mode: Mode,
    *,
    name: str,
    attempts: int,
    pause_after: Callable[[int, Exception], float | None],
) -> T:
    """Call `attempt(1)`, `attempt(2)` and so on until one succeeds, or raise the last error.

    `pause_after` gets an attempt's number and error. It gives the seconds to wait, or `None` to
    give up.
    """
    made = 0
    while True:
        made += 1
        try:
            return await attempt(made)
        except Exception as error:
            if made >= attempts or (pause := pause_after(made, error)) is None:
                raise
        await mode.checkpoint()
        if pause:
            await mode.settle(anyio.sleep(pause), f"{name}, between attempts,")


def is_retryable(error: Exception) -> bool:
    retryable = getattr(error, "retryable", None)
    return retryable is None or bool(retryable)
