"""Connections to one origin, kept for each event loop.

httpx's pool looks at every connection for every waiting request, so its cost grows with the load.
Here callers queue outside httpx, and each takes a connection from a stack.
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
from typing import Any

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
from msgflux.http._connection import Connection
from msgflux.http._route import KEEP_ALIVE, Route

_PATIENCE = 2.0  # seconds to wait for another thread's loop, which may be busy or ending

# Held here, so that the collector never finds an open socket. Those that a fork inherits stay for
# good: closing them would change the selector that the child shares with its parent.
_open_stacks: set[Stack] = set()
_inherited: list[Stack] = []


class Stack:
    """One loop's idle connections. The latest used is the next, so that spare ones expire."""

    def __init__(self, loop: Loop, home: dict[Loop, Stack]) -> None:
        self.loop = loop
        self.idle: deque[Connection] = deque()
        self._home = home
        self._closed = self._ending = False
        self._closing = anyio.Lock()
        self._keeper = self._keep()

    async def open(self) -> None:
        self._home[self.loop] = self
        _open_stacks.add(self)
        await anext(self._keeper)

    async def _keep(self) -> AsyncGenerator[None, None]:
        """Both asyncio and trio close unfinished generators as they end. That is our notice."""
        try:
            yield
        finally:
            self._ending = True
            await self._empty()
            self.forget()

    async def put(self, connection: Connection) -> None:
        if self._closed:
            await connection.aclose()
            return
        connection.idle_since = now = time.monotonic()
        self.idle.append(connection)
        if now - self.idle[0].idle_since > KEEP_ALIVE:
            await self.idle.popleft().aclose()

    async def aclose(self) -> None:
        await self._empty()
        if not self._ending:
            await self._keeper.aclose()

    async def _empty(self) -> None:
        if not self._closed:
            self._closed = True
            self._home.pop(self.loop, None)
        if self.idle or self._closing.locked():
            with anyio.CancelScope(shield=True):
                async with self._closing:
                    while self.idle:
                        await self.idle.pop().aclose()

    def forget(self) -> None:
        if self._home.get(self.loop) is self:
            self._home.pop(self.loop, None)
        _open_stacks.discard(self)

    def close_soon(self, done: Callable[[], object] = lambda: None) -> bool:
        """Close from any thread. True if the loop is running, so that `done` is worth a wait."""

        async def close() -> None:
            try:
                await self.aclose()
            finally:
                done()

        def start() -> None:
            with suppress(RuntimeError):  # trio is ending, and will close the keeper itself
                if not self._ending:
                    self.loop.spawn(close, Context())
                    return
            done()

        if not self.loop.call_soon(start):
            self.forget()
            return False
        return self.loop.is_trio or bool(self.loop.native.is_running())


class Pool:
    """A limit on requests that all loops share, and a stack for each. A copy starts empty."""

    def __init__(
        self, url: httpx.URL, limit: int, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        self._url = url
        self.limit = limit
        self.transport = transport
        self.permits = Permits(limit, lasting=True)
        self._route = Route(url) if transport is None else None
        self._stacks: dict[Loop, Stack] = {}
        weakref.finalize(self, _close_soon, self._stacks).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self._url, self.limit, self.transport)

    def __deepcopy__(self, memo: object) -> Pool:
        return Pool(self._url, self.limit, self.transport)  # a transport cannot be copied

    async def take(self) -> tuple[Stack, Connection]:
        """A connection for the holder of a permit, and the stack to put it back on."""
        assert self._route is not None
        loop = this_loop()
        stack = self._stacks.get(loop)
        if stack is None:
            _forget_closed_loops()
            stack = Stack(loop, self._stacks)
            await stack.open()
        while stack.idle:
            connection = stack.idle.pop()
            if not connection.spent:
                return stack, connection
            await connection.aclose()
        return stack, await self._route.connection()

    async def aclose(self) -> None:
        loop = this_loop()
        with anyio.CancelScope(shield=True):
            for stack in list(self._stacks.values()):
                if stack.loop == loop:
                    await stack.aclose()
                elif stack.close_soon((closed := Signal()).set):
                    with anyio.move_on_after(_PATIENCE):
                        await closed.wait()
            if self.transport is not None:
                await self.transport.aclose()

    def close(self) -> None:
        _close_and_wait(list(self._stacks.values()))
        if self.transport is not None:
            run_despite_cancellation(self.transport.aclose, "close()", _PATIENCE)


def _close_soon(stacks: dict[Loop, Stack]) -> None:
    for stack in list(stacks.values()):
        stack.close_soon()


def _close_and_wait(stacks: list[Stack]) -> None:
    for stack in stacks:
        closed = threading.Event()
        if stack.close_soon(closed.set):
            closed.wait(_PATIENCE)


def _forget_closed_loops() -> None:
    """A loop that was closed by hand gave no notice. Only the collector can free its sockets."""
    for stack in list(_open_stacks):
        if not stack.loop.is_trio and stack.loop.native.is_closed():
            stack.forget()


class _Process:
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


_process = _Process()
