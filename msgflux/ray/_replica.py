"""The actor. It keeps snapshots and open streams, and answers every call with pickled bytes."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from msgflux.errors import UsageError
from msgflux.ray._backward import backward
from msgflux.ray._forward import forward
from msgflux.ray._snapshot import Version
from msgflux.ray._wire import NO_STREAM, NO_WEIGHTS, Reply, pack, pack_error, unpack, unsendable
from msgflux.runtime.internal import Channel, Listener, current_listener

_KEPT = 2  # the newest snapshot, and one that a backward pass or a slow caller may still want
_BUFFER = 64
_REMEMBERED = 10_000  # abandoned calls, which may yet arrive: Ray keeps no order
_GRACE = 0.1  # for Ray's own cancellation, since a second one would cut the call's cleanup short


class Replica:
    def __init__(self) -> None:
        self._versions: dict[int, asyncio.Task[Version]] = {}
        self._streams: dict[int, tuple[Channel, asyncio.Task[bytes]]] = {}
        self._running: dict[int, Any] = {}
        self._abandoned: dict[int, None] = {}

    async def ping(self) -> None:
        pass

    async def call(self, name: int, key: int, data: bytes, weights: Any = None) -> bytes:
        return await self._run(name, key, weights, forward, data)

    async def pull(
        self, name: int, key: int, data: bytes, work: bytes, weights: Any = None
    ) -> bytes:
        return await self._run(name, key, weights, backward, data, work)

    async def stream(self, name: int, key: int, data: bytes, weights: Any = None) -> Any:
        """Start a call, and answer as `more` does."""
        channel = Channel(_BUFFER)
        current_listener.set(Listener(channel))
        task = asyncio.create_task(self.call(name, key, data, weights))
        task.add_done_callback(lambda _: channel.close(drop=False))
        self._streams[name] = channel, task
        return await self.more(name)

    async def more(self, name: int) -> Any:
        """The next events, as a tuple of one packet; after the last, the reply.

        The caller asks only as fast as its reader reads, which holds the producer back.
        """
        if name not in self._streams:
            return NO_STREAM
        channel, task = self._streams[name]
        try:
            events = [await channel.get()]
            while channel._events:
                events.append(await channel.get())
            if events[0] is not None:
                return (pack(events).data,)
        except BaseException as error:
            await self.abandon(name)
            if not isinstance(error, Exception):
                raise
            return pack_error(unsendable("An event", error), Reply(cut_off=True))
        self._streams.pop(name, None)
        return await task

    async def abandon(self, name: int) -> None:
        if (stream := self._streams.pop(name, None)) is not None:
            stream[0].close(drop=True)
            stream[1].cancel()
        elif (task := self._running.get(name)) is not None:
            asyncio.get_running_loop().call_later(
                _GRACE, lambda: task.cancelling() or task.cancel()
            )
        else:
            self._abandoned[name] = None
            if len(self._abandoned) > _REMEMBERED:
                del self._abandoned[next(iter(self._abandoned))]

    async def _run(self, name: int, *work: Any) -> bytes:
        if name in self._abandoned:
            return NO_STREAM  # to no one
        self._running[name] = asyncio.current_task()
        try:
            return await self._with(*work)
        finally:
            del self._running[name]

    async def _with(
        self,
        key: int,
        weights: Any,
        run: Callable[..., Awaitable[bytes]],
        data: bytes,
        *rest: bytes,
    ) -> bytes:
        loading = self._versions.get(key)
        if loading is None:
            if weights is None:
                return NO_WEIGHTS
            if len(self._versions) >= _KEPT:
                del self._versions[min(self._versions)]
            loading = self._versions[key] = asyncio.create_task(_load(weights[0]))
        try:
            version = loading.result() if loading.done() else await asyncio.shield(loading)
            request, tensors = unpack(data)
        except Exception as error:
            if loading.exception() is error:
                self._versions.pop(key, None)
            if isinstance(error, UsageError):
                return pack_error(error)
            raise  # Ray's, from fetching the weights
        return await run(version, request, tensors, *rest)


async def _load(reference: Any) -> Version:
    return Version(await reference)
