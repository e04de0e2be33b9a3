"""Sockets for httpcore, on anyio.

Its own set up a timeout for every read and write, which costs a tenth of a request. Here one
deadline covers the whole exchange. They also stay open if a TLS handshake is cancelled.
"""

from __future__ import annotations

import select
import ssl
from typing import Any

import anyio
import anyio.abc
import httpcore
from anyio.streams.tls import TLSAttribute, TLSStream

_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)


class Network(httpcore.AsyncNetworkBackend):
    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> _Socket:
        try:
            stream = await anyio.connect_tcp(host, port)
        except _BROKEN as error:
            raise httpcore.ConnectError(error) from error
        return _Socket(stream, stream.extra(anyio.abc.SocketAttribute.raw_socket))


class _Socket(httpcore.AsyncNetworkStream):
    def __init__(self, stream: anyio.abc.ByteStream, raw: Any) -> None:
        self._stream = stream
        self._raw = raw

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return await self._stream.receive(max_bytes)
        except anyio.EndOfStream:
            return b""
        except _BROKEN as error:
            raise httpcore.ReadError(error) from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            if buffer:
                await self._stream.send(buffer)
        except _BROKEN as error:
            raise httpcore.WriteError(error) from error

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> _Socket:
        try:
            secured = await TLSStream.wrap(
                self._stream,
                hostname=server_hostname,
                ssl_context=ssl_context,
                server_side=False,
                standard_compatible=False,  # servers often close without saying so
            )
        except BaseException as error:
            with anyio.CancelScope(shield=True):
                await self.aclose()
            if isinstance(error, _BROKEN):
                raise httpcore.ConnectError(error) from error
            raise
        return _Socket(secured, self._raw)

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # of an idle connection, that means the server has closed it
            return _is_readable(self._raw.fileno())
        return self._stream.extra(TLSAttribute.ssl_object, None) if info == "ssl_object" else None


def _is_readable(descriptor: int) -> bool:
    if descriptor < 0:
        return True
    if not hasattr(select, "poll"):  # elsewhere, `select` fails on a high descriptor
        return any(select.select([descriptor], [], [], 0))
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))
