"""The seam through which a replay steps into a run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from msgflux.runtime._call import Call, current_call
from msgflux.runtime._context import current_scope, process

if TYPE_CHECKING:
    from msgflux.bridge.internal import Mode

Answer = Callable[["Mode"], Awaitable[Any]]


class Interceptor(Protocol):
    def intercept(self, call: Call) -> Answer | None:
        """What to run in place of the module and its hooks, if anything."""

    def timing(self, call: Call) -> Mapping[str, Any] | None:
        """The attributes that this call ended with, if it is to follow them."""


def recorded_timing() -> Mapping[str, Any] | None:
    """In a replay, what timing decided in the current call. The call then waits for nothing."""
    interceptor = current_scope.get().interceptor or process.interceptor
    if interceptor is None or (call := current_call()) is None:
        return None
    return interceptor.timing(call)
