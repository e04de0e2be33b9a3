"""The modules that make a durable run wait."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import anyio
from pydantic import SecretBytes, SecretStr, StrictBool, TypeAdapter

from msgflux.basics.internal import finite, is_async, positive
from msgflux.bridge.internal import Mode
from msgflux.durable._recording import Recording
from msgflux.durable._waiting import Given, Waiting
from msgflux.errors import DeadlineError, ToolDenied, UsageError
from msgflux.nn import Lambda, Module
from msgflux.nn.internal import (
    Args,
    Flow,
    Kwargs,
    Wrapper,
    argument_names,
    as_step,
    call_of,
    call_step,
    innermost,
)
from msgflux.replay.internal import comparable, fingerprint
from msgflux.runtime.internal import Safety, TrackedCall, current_scope
from msgflux.values.internal import DEFAULT_POLICY, WHOLE, encode


class _Wait(Module):
    external = True
    _keeps_arguments = True

    def _safety(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Safety:
        return "wait"

    def _place(self) -> tuple[Waiting, TrackedCall] | None:
        """`None` outside a durable run."""
        chain, call = current_scope.get().interceptors, call_of(self)
        if call is None or not chain or not isinstance(chain[-1], Recording):
            return None
        return chain[-1].waiting, call


class Ask(_Wait):
    """Puts a question, and returns the reply that `Runs.reply` is given for it.

    Args:
        type: What a reply must be: any type that pydantic can check.
        timeout: Seconds to wait. After those it raises `DeadlineError`, a `TimeoutError`.
    """

    _uncopied = ("_adapter",)

    def __init__(self, type: Any = Any, *, timeout: float | None = None) -> None:
        self.type = type
        self.timeout = None if timeout is None else finite("timeout", positive("timeout", timeout))
        self._adapter  # noqa: B018 - so that a type that cannot be checked is refused now

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.type)

    def validate(self, reply: object) -> Any:
        """The reply as a `type`. Raises pydantic's `ValidationError`."""
        return self._adapter.validate_python(reply)

    async def aforward(self, data: Any = None) -> Any:
        """The reply. `data` is what the person who replies is shown."""
        if (place := self._place()) is None:
            raise UsageError(
                f"{self.name} waits for a reply, which needs a durable run. Start the pipeline "
                'with msgflux.durable.Runs(pipeline, "runs.db").start(id, ...).'
            )
        waiting, call = place
        reply = await waiting.wait(call, Given(data), self.timeout, self.validate)
        if reply is None:
            error = DeadlineError(f"No reply came within {self.timeout:g} s.")
            error.in_doubt = False  # type: ignore[attr-defined]
            raise error
        return reply.value


class Sleep(_Wait):
    """Waits for so many seconds. A durable run is put aside meanwhile, and a worker wakes it."""

    async def aforward(self, seconds: float) -> None:
        """Return when the time has passed. Outside a durable run, it simply sleeps."""
        seconds = finite("seconds", seconds)
        if (place := self._place()) is None:
            await anyio.sleep(seconds)
        else:
            await place[0].wait(place[1], None, seconds)


class Approve(Flow, Wrapper):
    """Runs a step only once someone has replied `True`. On `False`, it raises `ToolDenied`.

    The question's data is `{"args": [...], "kwargs": {...}}`, and an approval holds for those
    arguments alone. As an agent's tool, it has its step's name and schema.

    Args:
        step: A module, or a function, which is taken to be external.
        when: Gets the call's arguments, and says whether to ask. By default it always does.
        timeout: As for `Ask`.
    """

    def __init__(
        self,
        step: Callable[..., Any],
        *,
        when: Callable[..., Any] | None = None,
        timeout: float | None = None,
    ) -> None:
        if not (when is None or callable(when)):
            raise UsageError(f"when= takes a function of the arguments, not {type(when).__name__}.")
        self.step, self.when = as_step(self, step), when
        self.ask = Ask(StrictBool, timeout=timeout)
        if isinstance(inner := innermost(self.step), Lambda) and inner.module is None:
            inner.external = True

    async def _flow(self, mode: Mode, args: Args, kwargs: Kwargs) -> Any:
        if await self._needs_approval(mode, args, kwargs):
            names = zip_longest(argument_names(self.step)[: len(args)], args)
            data = {"args": [_concealed(name, value) for name, value in names], "kwargs": kwargs}
            asked = _state_of(data)
            if not await call_step(self.ask, mode, (data,), {}):
                raise ToolDenied(f"The call of {innermost(self.step).name} was not approved.")
            if _state_of(data) != asked:
                raise UsageError(
                    f"Other code changed the arguments of {innermost(self.step).name} while they "
                    "were being approved, so it was not called. Pass it a copy."
                )
        return await call_step(self.step, mode, args, kwargs)

    async def _needs_approval(self, mode: Mode, args: Args, kwargs: Kwargs) -> bool:
        if (when := self.when) is None:
            return True
        needed = await mode.call(
            lambda: when(*args, **kwargs), "when=", blocking=not is_async(when)
        )
        if needed is None:  # a forgotten `return` must not let every call through
            raise UsageError("when= returned None. Return True to ask, or False not to.")
        return bool(needed)


def _concealed(name: str | None, value: object) -> object:
    """In a list it loses the name by which tapes and logs would know it for a secret."""
    if not DEFAULT_POLICY.hides(name) or not isinstance(value, str | bytes):
        return value
    return SecretStr(value) if isinstance(value, str) else SecretBytes(value)


def _state_of(data: object) -> str:
    return fingerprint(comparable(encode(data, WHOLE)))
