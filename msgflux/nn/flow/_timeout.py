"""A deadline on one step."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

from msgflux.basics.internal import positive
from msgflux.bridge.internal import Loop, Mode, this_loop
from msgflux.errors import DeadlineError
from msgflux.nn._base import innermost
from msgflux.nn.flow._base import Wrapper
from msgflux.nn.flow._lambda import as_step
from msgflux.runtime.internal import decide, drops_when, on_lapse, on_wait, recorded_decisions


class Timeout(Wrapper):
    """Cancels a step that takes too long, and raises `DeadlineError`, a `TimeoutError`.

    It is on time even over a blocking `forward`, whose thread is left to finish by itself. It
    cannot interrupt code that runs inline on the loop.

    Args:
        step: A module or a function.
        seconds: How long the step may take.
    """

    def __init__(self, step: Callable[..., Any], seconds: float) -> None:
        self.step = as_step(self, step)
        self.seconds = positive("seconds", seconds)

    async def aforward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The step's result."""
        recorded = recorded_decisions()
        if not (recorded and recorded.get("expired")):
            with anyio.move_on_after(self.seconds if recorded is None else math.inf) as scope:
                drops_when(lambda step: scope.cancel_called)
                on_wait(set_clock := partial(self._set_clock, scope, this_loop()))
                if recorded is not None:
                    on_lapse(partial(self._start_late, set_clock))
                return await self.step.acall(*args, **kwargs)
        decide(expired=True)
        raise DeadlineError(f"{innermost(self.step).name} took more than {self.seconds:g} s.")

    def _set_clock(self, scope: anyio.CancelScope, loop: Loop, stopped: bool) -> None:
        """Stop the time while a durable run waits, or start it afresh, from any thread."""
        seconds = math.inf if stopped else self.seconds
        loop.call_soon(lambda: setattr(scope, "deadline", loop.time() + seconds))

    async def _start_late(self, set_clock: Callable[[bool], None], mode: Mode) -> None:
        """In a replay, the time starts when a call is really made."""
        set_clock(False)

    def extra_repr(self) -> str:
        return f"seconds={self.seconds:g}"
