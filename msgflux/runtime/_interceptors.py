"""Interceptors, which form a chain around a call and may change its course."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from msgflux.bridge.internal import Mode
from msgflux.runtime._tracked import TrackedCall

Proceed = Callable[[], Awaitable[Any]]


class Interceptor:
    """Steps into every module's call in a context. A replay is one.

    It runs after observers have seen the call begin, and around the module's hooks. The one that
    was entered first is outermost. Unlike an observer's, its errors reach the caller.
    """

    async def intercept(self, call: TrackedCall, proceed: Proceed, mode: Mode) -> Any:
        """Give the call's output: `await proceed()`, or an answer in its place.

        It may wait before and after, but only through `mode`, as the caller may be plain code.
        """
        raise NotImplementedError

    def needs_inner_calls(self, call: TrackedCall) -> bool:
        """Whether it must see the calls inside this one, which then cannot leave the process."""
        return True

    def withholds(self, call: TrackedCall, type: str, data: object) -> bool:
        """Whether an event of this call is to be kept from the listener, who has had it."""
        return False

    def shown(self, metadata: Mapping[str, Any]) -> Mapping[str, Any]:
        """What `mf.metadata` gives in its place."""
        return metadata


def run_through(
    interceptors: Sequence[Interceptor], call: TrackedCall, proceed: Proceed, mode: Mode
) -> Awaitable[Any]:
    """Run `proceed` inside all the interceptors."""
    for interceptor in interceptors[::-1]:
        proceed = partial(interceptor.intercept, call, proceed, mode)
    return proceed()
