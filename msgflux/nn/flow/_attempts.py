"""One attempt after another, until one succeeds."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Callable
from typing import Any

import anyio

from msgflux.basics.internal import count, number
from msgflux.bridge.internal import Mode
from msgflux.errors import UsageError
from msgflux.nn.flow._base import Flow, Wrapper, call_step
from msgflux.nn.flow._lambda import as_branches, as_step
from msgflux.nn.flow._tasks import Failures
from msgflux.runtime import annotate
from msgflux.runtime.internal import attempt, recorded_timing

_Errors = type[BaseException] | tuple[type[BaseException], ...]

_LONGEST_BACKOFF = 60.0


def _error_classes(on: Any) -> _Errors:
    classes = on if isinstance(on, tuple) else (on,)
    if not all(isinstance(one, type) and issubclass(one, BaseException) for one in classes):
        raise UsageError(f"on must be an exception class or a tuple of them, not {on!r}.")
    return classes


class _Commitment:
    """Whether an attempt has delivered output, after which no other may follow."""

    done = False

    def __call__(self) -> bool:
        self.done = True
        return True


class Retry(Flow, Wrapper):
    """Calls a step again when it fails, after a pause that doubles each time.

    It waits at least an error's `retry_after` seconds. It never retries an error whose
    `retryable` is false, a cancellation, or an attempt that has delivered a delta.

    Args:
        step: A module or a function.
        attempts: How many, counting the first.
        on: The exceptions to retry.
        backoff: The first pause, in seconds. Each is jittered by up to half, and none is based on
            more than a minute.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        attempts: int = 3,
        on: _Errors = Exception,
        backoff: float = 0.1,
    ) -> None:
        self.step = as_step(self, step)
        self.attempts = count("attempts", attempts)
        self.on = _error_classes(on)
        self.backoff = number("backoff", backoff)

    async def _flow(self, mode: Mode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        timing, committed = recorded_timing(), _Commitment()
        attempts = min(self.attempts, (timing or {}).get("flow.attempts", self.attempts))
        made = 0
        while True:
            made += 1
            annotate(**{"flow.attempts": made})
            try:
                with attempt(committed):
                    return await call_step(self.step, mode, args, kwargs, {"flow.attempt": made})
            except Exception as error:
                final = made >= attempts or (committed.done and timing is None)
                if final or not isinstance(error, self.on) or not _retryable(error):
                    raise
                pause = 0 if timing is not None else self._pause(made, error)
            await mode.checkpoint()
            if pause:
                await mode.settle(anyio.sleep(pause), f"{self.name}, between attempts,")

    def _pause(self, failures: int, error: Exception) -> float:
        pause = min(
            self.backoff * 2.0 ** min(failures - 1, 64), max(self.backoff, _LONGEST_BACKOFF)
        )
        asked = getattr(error, "retry_after", None)
        least = float(asked) if isinstance(asked, numbers.Real) and math.isfinite(asked) else 0
        return max(pause * _jitter(), least)

    def extra_repr(self) -> str:
        return f"attempts={self.attempts}"


def _jitter() -> float:
    """From 0.5 to 1.5. No seed and no fork can make two processes retry in step."""
    return 0.5 + int.from_bytes(os.urandom(4)) / 2**32


def _retryable(error: Exception) -> bool:
    retryable = getattr(error, "retryable", None)
    return retryable is None or bool(retryable)


class Fallback(Flow):
    """Tries each branch in turn, until one succeeds or delivers a delta.

    If all fail, the last failure is raised, with the others as notes.

    Args:
        *branches: Modules or functions. Each gets the call's arguments.
        on: The exceptions after which to go on. Any other is raised at once.
    """

    _unnamed = "branches"

    def __init__(self, *branches: Callable[..., Any], on: _Errors = Exception) -> None:
        self.branches = as_branches("Fallback", branches)
        self.on = _error_classes(on)

    async def _flow(self, mode: Mode, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        timing, committed, failures = recorded_timing(), _Commitment(), Failures("branch")
        for index, branch in enumerate(self.branches):
            if index:
                await mode.checkpoint()
            try:
                with attempt(committed):
                    result = await call_step(branch, mode, args, kwargs, {"flow.branch": index})
            except Exception as error:
                failures.add(index, error)
                if committed.done if timing is None else timing.get("flow.committed") == index:
                    annotate(**{"flow.committed": index})
                    break
                if not isinstance(error, self.on):
                    break
            else:
                failures.clear()
                return result
        return failures.raise_one(-1)
