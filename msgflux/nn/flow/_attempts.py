"""One attempt after another, until one succeeds."""

import math
from collections.abc import Callable
from typing import Any

from msgflux.basics.internal import count, number
from msgflux.bridge.internal import Mode
from msgflux.effects.internal import FallbackBranches, RetryAttempts, one_shot_among
from msgflux.errors import EffectError, UsageError
from msgflux.nn._invoke import Args, Kwargs
from msgflux.nn.flow._base import Flow, Wrapper, call_step, tracking
from msgflux.nn.flow._lambda import as_branches, as_step
from msgflux.nn.flow._retry_loop import Backoff, Errors, is_retryable, retry
from msgflux.nn.flow._tasks import Failures
from msgflux.runtime.internal import Commitment, Position, attempting, decide, recorded_decisions

_LONGEST_BACKOFF = 60.0


def _error_classes(on: Any) -> tuple[type[BaseException], ...]:
    classes = on if isinstance(on, tuple) else (on,)
    if not all(isinstance(one, type) and issubclass(one, BaseException) for one in classes):
        raise UsageError(f"on must be an exception class or a tuple of them, not {on!r}.")
    return classes


class Retry(Flow, Wrapper):
    """Calls a step again when it fails, after a pause that doubles each time.

    No attempt follows one in which an effect has succeeded or is in doubt, or one that has
    delivered a delta. Nor does one follow a cancellation, an error whose `retryable` is false, or
    a call with an iterator among its arguments. It waits at least an error's `retry_after`
    seconds, and gives up if those are more than 60.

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
        committed, attempts = Commitment(), RetryAttempts()
        backoff = Backoff(self.backoff, max(self.backoff, _LONGEST_BACKOFF))
        last: list[Exception] = []  # the failure that the attempt under way came after

        async def attempt(number: int) -> Any:
            decide(attempts=number)
            with attempts.attempt(number), attempting(committed):
                return await call_step(self.step, mode, args, kwargs, Position("attempt", number))

        def pause_after(number: int, error: Exception) -> float | None:
            if not isinstance(error, self.on) or isinstance(error, EffectError):
                return None
            last[:] = [error]
            if (recorded := recorded_decisions()) is not None:
                goes_on = number < recorded.get("attempts", math.inf) and is_retryable(error)
                return 0 if goes_on else None
            pause = None if committed.done else backoff.pause(number, error)
            reason = _spent(args, kwargs) or attempts.end(number, to_go_on=pause is not None)
            if reason is not None:
                error.add_note(f"Retry made no further attempt, since {reason}.")
            return None if reason else pause

        try:
            with tracking(self), attempts:
                return await retry(
                    attempt, mode, name=self.name, attempts=self.attempts, pause_after=pause_after
                )
        except EffectError as refusal:
            if not last:
                raise
            last[0].add_note(str(refusal))
            raise last[0] from last[0].__cause__  # which is what the caller is ready to catch
        finally:
            last.clear()  # Break the reference cycle, so the call is freed at once.

    def extra_repr(self) -> str:
        return f"attempts={self.attempts}"


class Fallback(Flow):
    """Tries each branch in turn, until one succeeds or delivers a delta.

    If all fail, the last failure is raised, with the others as notes. After a branch in which an
    effect has succeeded or is in doubt, a later one may make no effect: its call fails with
    `EffectError`. No second branch gets an iterator that is among the arguments.

    Args:
        *branches: Modules or functions. Each gets the call's arguments.
        on: The exceptions after which to go on. Any other is raised at once.
    """

    _unnamed = "branches"

    def __init__(self, *branches: Callable[..., Any], on: Errors = Exception) -> None:
        self.branches = as_branches("Fallback", branches)
        self.on = _error_classes(on)

    async def _flow(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        committed, branches, failures = Commitment(), FallbackBranches(), Failures("branch")
        raised = 0  # the last failure that is a branch's own, and no refusal of its effect
        with tracking(self), branches:
            for index, branch in enumerate(self.branches):
                if index:
                    branches.end(index - 1)
                    await mode.checkpoint()
                position = Position("alternative", index)
                try:
                    with branches.attempt(index), attempting(committed):
                        result = await call_step(branch, mode, args, kwargs, position)
                except Exception as error:
                    failures.add(index, error)
                    raised = raised if isinstance(error, EffectError) else index
                    if not self._goes_on(index, error, committed, args, kwargs):
                        break
                else:
                    failures.clear()
                    return result
            return failures.raise_one(raised)

    def _goes_on(
        self, index: int, error: Exception, committed: Commitment, args: Args, kwargs: Kwargs
    ) -> bool:
        recorded = recorded_decisions()
        if committed.done if recorded is None else recorded.get("committed") == index:
            decide(committed=index)
            return False
        if index + 1 == len(self.branches) or not isinstance(error, (*self.on, EffectError)):
            return False
        if (reason := _spent(args, kwargs)) is not None:
            error.add_note(f"Fallback tried no further branch, since {reason}.")
        return reason is None


def _spent(args: Args, kwargs: Kwargs) -> str | None:
    if (kind := one_shot_among([*args, *kwargs.values()])) is None:
        return None
    return f"the {kind} among its arguments can be read only once. Pass a list or bytes instead"
