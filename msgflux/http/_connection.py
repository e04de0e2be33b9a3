"""One connection of httpcore, the library under httpx, with no pool around it.

A pool of one would still do its bookkeeping twice for each request, for nothing.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

import anyio
import httpcore
import httpx

_FAILURES = (
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    httpcore.TimeoutException,
)


def core_url(url: httpx.URL) -> httpcore.URL:
    return httpcore.URL(
        scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
    )


class Connection:
    """At most one socket, and one request at a time."""

    def __init__(self, core: httpcore.AsyncConnectionInterface) -> None:
        self._core = core
        self.idle_since = 0.0

    @property
    def spent(self) -> bool:
        """Whether it has been idle for too long, or either end has closed it."""
        return not self._core.is_available() or self._core.has_expired()

    async def send(self, request: httpx.Request) -> httpx.Response:
        core_request = httpcore.Request(
            request.method,
            core_url(request.url),
            headers=request.headers.raw,
            content=request.stream,
        )
        try:
            answer = await self._core.handle_async_request(core_request)
        except _FAILURES as error:
            raise _as_httpx(error) from error
        return httpx.Response(
            answer.status,
            headers=answer.headers,
            stream=_Stream(answer.stream),
            extensions=answer.extensions,
        )

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._core.aclose()


class _Stream(httpx.AsyncByteStream):
    def __init__(self, core: Any) -> None:
        self._core = core

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._core:
                yield chunk
        except _FAILURES as error:
            raise _as_httpx(error) from error

    async def aclose(self) -> None:
        await self._core.aclose()


def _as_httpx(error: Exception) -> httpx.TransportError:
    """The two libraries give their errors the same names."""
    kind: type[httpx.TransportError] = getattr(httpx, type(error).__name__, httpx.TransportError)
    return kind(str(error))
