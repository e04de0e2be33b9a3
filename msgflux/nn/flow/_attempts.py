"""One attempt after another, until one succeeds."""

from collections.abc import Callable
from typing import Any

from msgflux.basics.internal import count, number
from msgflux.bridge.internal import Mode
from msgflux.errors import UsageError
from msgflux.nn._invoke import Args, Kwargs
from msgflux.nn.flow._base import Flow, Wrapper, call_step
from msgflux.nn.flow._lambda import as_branches, as_step
from msgflux.nn.flow._retry_loop import Backoff, Errors, retry
from msgflux.nn.flow._tasks import Failures
from msgflux.runtime.internal import Commitment, Position, attempting, decide, recorded_decisions

_LONGEST_BACKOFF = 60.0


def _error_classes(on: Any) -> Errors:
    classes = on if isinstance(on, tuple) else (on,)
    if not all(isinstance(one, type) and issubclass(one, BaseException) for one in classes):
        raise UsageError(f"on must be an exception class or a tuple of them, not {on!r}.")
    return classes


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
        on: Errors = Exception,
        backoff: float = 0.1,
    ) -> None:
        self.step = as_step(self, step)
        self.attempts = count("attempts", attempts)
        self.on = _error_classes(on)
        self.backoff = number("backoff", backoff)

    async def _flow(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        recorded, committed = recorded_decisions(), Commitment()
        attempts, backoff = self.attempts, None
        if recorded is None:
            backoff = Backoff(self.backoff, max(self.backoff, _LONGEST_BACKOFF))
        else:
            attempts = min(attempts, recorded.get("attempts", attempts))

        async def attempt(number: int) -> Any:
            decide(attempts=number)
            with attempting(committed):
                return await call_step(self.step, mode, args, kwargs, Position("attempt", number))

        def may_retry(error: Exception) -> bool:
            return isinstance(error, self.on) and (recorded is not None or not committed.done)

        return await retry(
            attempt, mode, name=self.name, attempts=attempts, may_retry=may_retry, backoff=backoff
        )

    def extra_repr(self) -> str:
        return f"attempts={self.attempts}"


class Fallback(Flow):
    """Tries each branch in turn, until one succeeds or delivers a delta.

    If all fail, the last failure is raised, with the others as notes.

    Args:
        *branches: Modules or functions. Each gets the call's arguments.
        on: The exceptions after which to go on. Any other is raised at once.
    """

    _unnamed = "branches"

    def __init__(self, *branches: Callable[..., Any], on: Errors = Exception) -> None:
        self.branches = as_branches("Fallback", branches)
        self.on = _error_classes(on)

    async def _flow(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        recorded, committed, failures = recorded_decisions(), Commitment(), Failures("branch")
        for index, branch in enumerate(self.branches):
            if index:
                await mode.checkpoint()
            try:
                with attempting(committed):
                    result = await call_step(branch, mode, args, kwargs, Position("branch", index))
            except Exception as error:
                failures.add(index, error)
                if committed.done if recorded is None else recorded.get("committed") == index:
                    decide(committed=index)
                    break
                if not isinstance(error, self.on):
                    break
            else:
                failures.clear()
                return result
        return failures.raise_one(-1)
