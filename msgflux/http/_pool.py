"""Connections to one origin, kept for each event loop.

httpx's pool looks at every connection for every waiting request, so its cost grows with the load.
Here callers queue outside httpx, and each takes a transport with one connection from a stack.
"""

from __future__ import annotations

import atexit
import threading
import time
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from contextvars import Context

import anyio
import httpx

from msgflux.bridge.internal import (
    Loop,
    Permits,
    Signal,
    reset_after_fork,
    run_despite_cancellation,
    this_loop,
)
from msgflux.http._transports import KEEP_ALIVE, PooledTransport, TransportFactory

_CLOSE_TIMEOUT = 2.0  # seconds to wait for another thread's loop, which may be busy or ending

# Held here, so that the collector never finds an open socket. Those that a fork inherits stay for
# good: closing them would change the selector that the child shares with its parent.
_open_stacks: set[IdleStack] = set()
_inherited: list[IdleStack] = []


class IdleStack:
    """One loop's idle transports. The latest used is the next, so that spare ones expire."""

    def __init__(self, loop: Loop, by_loop: dict[Loop, IdleStack]) -> None:
        self.loop = loop
        self._by_loop = by_loop
        self._idle: deque[PooledTransport] = deque()
        self._closed = self._finalizing = False
        self._closing = anyio.Lock()
        self._finalizer = self._close_with_loop()

    async def open(self) -> None:
        self._by_loop[self.loop] = self
        _open_stacks.add(self)
        await anext(self._finalizer)

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """A generator, because both asyncio and trio close the unfinished ones as they end."""
        try:
            yield
        finally:
            self._finalizing = True
            await self._close_idle()
            self.forget()

    def pop(self) -> PooledTransport | None:
        return self._idle.pop() if self._idle else None

    async def push(self, transport: PooledTransport) -> None:
        if self._closed:
            await transport.aclose()
            return
        transport.idle_since = now = time.monotonic()
        self._idle.append(transport)
        while self._idle and now - self._idle[0].idle_since > KEEP_ALIVE:
            await self._idle.popleft().aclose()

    async def aclose(self) -> None:
        await self._close_idle()
        if not self._finalizing:
            await self._finalizer.aclose()

    async def _close_idle(self) -> None:
        if not self._closed:
            self._closed = True
            self._by_loop.pop(self.loop, None)
        if self._idle or self._closing.locked():
            with anyio.CancelScope(shield=True):
                async with self._closing:
                    while self._idle:
                        await self._idle.pop().aclose()

    def forget(self) -> None:
        if self._by_loop.get(self.loop) is self:
            self._by_loop.pop(self.loop, None)
        _open_stacks.discard(self)

    def close_soon(self, done: Callable[[], object] = lambda: None) -> bool:
        """Close from any thread. True if the loop is running, so that `done` is worth a wait."""

        async def close() -> None:
            try:
                await self.aclose()
            finally:
                done()

        def start() -> None:
            with suppress(RuntimeError):  # trio is ending, and will run the finalizer itself
                if not self._finalizing:
                    self.loop.spawn(close, Context())
                    return
            done()

        if not self.loop.call_soon(start):
            self.forget()
            return False
        return self.loop.is_trio or bool(self.loop.native.is_running())


class Pool:
    """A limit on requests that all loops share, and a stack for each. A copy starts empty.

    Attributes:
        permits: A request holds one of these while it is under way.
        transport: The user's transport, which takes the place of the stacks, or `None`.
    """

    def __init__(
        self, url: httpx.URL, limit: int, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        self._url = url
        self._limit = limit
        self.transport = transport
        self.permits = Permits(limit, lasting=True)
        self._factory = TransportFactory(url) if transport is None else None
        self._stacks: dict[Loop, IdleStack] = {}
        weakref.finalize(self, _close_soon, self._stacks).atexit = False

    def __reduce__(self) -> tuple[type[Pool], tuple[object, ...]]:
        return Pool, (self._url, self._limit, self.transport)

    def __deepcopy__(self, memo: object) -> Pool:
        return Pool(self._url, self._limit, self.transport)  # a transport cannot be copied

    async def take(self) -> tuple[IdleStack, PooledTransport]:
        """A transport for the holder of a permit, and the stack to push it back on."""
        assert self._factory is not None
        loop = this_loop()
        stack = self._stacks.get(loop)
        if stack is None:
            _forget_closed_loops()
            stack = IdleStack(loop, self._stacks)
            await stack.open()
        return stack, stack.pop() or await self._factory.create()

    async def aclose(self) -> None:
        loop = this_loop()
        with anyio.CancelScope(shield=True):
            for stack in list(self._stacks.values()):
                if stack.loop == loop:
                    await stack.aclose()
                elif stack.close_soon((closed := Signal()).set):
                    with anyio.move_on_after(_CLOSE_TIMEOUT):
                        await closed.wait()
            if self.transport is not None:
                await self.transport.aclose()

    def close(self) -> None:
        _close_and_wait(list(self._stacks.values()))
        if self.transport is not None:
            run_despite_cancellation(self.transport.aclose, "close()", _CLOSE_TIMEOUT)


def _close_soon(stacks: dict[Loop, IdleStack]) -> None:
    for stack in list(stacks.values()):
        stack.close_soon()


def _close_and_wait(stacks: list[IdleStack]) -> None:
    for stack in stacks:
        closed = threading.Event()
        if stack.close_soon(closed.set):
            closed.wait(_CLOSE_TIMEOUT)


def _forget_closed_loops() -> None:
    """A loop that was closed by hand ran no finalizer. Only the collector can free its sockets."""
    for stack in list(_open_stacks):
        if not stack.loop.is_trio and stack.loop.native.is_closed():
            stack.forget()


class _ProcessHooks:
    """What happens to every stack at a fork and at exit."""

    def __init__(self) -> None:
        reset_after_fork(self)
        atexit.register(self.close)  # the background loop never ends

    def reset(self) -> None:
        for stack in list(_open_stacks):
            _inherited.append(stack)
            stack.forget()

    def close(self) -> None:
        _close_and_wait(list(_open_stacks))


_process_hooks = _ProcessHooks()
