"""The module that calls an HTTP API."""

from __future__ import annotations

import math
from collections.abc import AsyncIterable, Mapping
from typing import Any

import httpx

from msgflux.basics.internal import count, positive
from msgflux.errors import UsageError
from msgflux.http._connected import Connected
from msgflux.http._endpoint import Endpoint
from msgflux.http._exchange import Exchange
from msgflux.http._pool import Pool
from msgflux.runtime import annotate


class HTTP(Connected):
    """Calls one HTTP API, over connections that it keeps and reuses.

    One instance serves any number of callers, threads and event loops, and keeps nothing from one
    request to the next, not even cookies. It follows no redirect and repeats no request.

    Args:
        base_url: What paths are added to. A user and password in it are sent as basic
            authentication, and a query in it goes with every request.
        headers: Sent with every request. A value is a string or a pydantic `SecretStr`.
        timeout: Seconds for a whole call, from queueing to the last byte. `None` for no deadline.
        max_connections: How many requests may be under way at once. The rest wait their turn.
        max_response_bytes: The largest body to accept, both before and after decompression.
        transport: An async httpx transport to send through, such as `httpx.MockTransport`. It
            takes the place of the kept connections and of the environment's proxies and
            certificates.
    """

    def __init__(
        self,
        base_url: str | httpx.URL,
        *,
        headers: Mapping[str, Any] | None = None,
        timeout: float | None = 30,
        max_connections: int = 100,
        max_response_bytes: int = 64 * 2**20,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        if transport is not None and not isinstance(transport, httpx.AsyncBaseTransport):
            raise UsageError(
                "transport= takes an async httpx transport, such as httpx.MockTransport or "
                f"httpx.AsyncHTTPTransport, not {type(transport).__name__}."
            )
        self._endpoint = Endpoint(base_url, headers)
        self._timeout = math.inf if timeout is None else positive("timeout", timeout)
        self._cap = count("max_response_bytes", max_response_bytes)
        self._pool = Pool(self._endpoint.url, count("max_connections", max_connections), transport)

    async def aforward(
        self,
        method: str,
        url: str | httpx.URL,
        *,
        params: Any = None,
        headers: Mapping[str, Any] | None = None,
        json: Any = None,
        content: str | bytes | AsyncIterable[bytes] | None = None,
        data: Mapping[str, Any] | None = None,
        files: Any = None,
    ) -> httpx.Response:
        """Send a request, and return its response with the body read.

        Args:
            method: Such as `"GET"`.
            url: A path below `base_url`, or a whole URL with the same scheme, host and port.
            params: Added to the query.
            headers: Added to the module's, in place of any with the same name.
            json: A body, sent as JSON.
            content: A body, sent as it is.
            data: A body, sent as a form.
            files: Uploads, in any of httpx's forms.

        Raises:
            StatusError: On a 4xx or 5xx status.
            TransportError: If the connection fails.
            RequestTimeoutError: If the deadline passes.
            ResponseTooLargeError: If the body exceeds `max_response_bytes`.
            DecodingError: If the body cannot be decompressed.
        """
        body = {"json": json, "content": content, "data": data, "files": files}
        return await self._stream(method, url, params=params, headers=headers, **body).fetch()

    def _stream(self, method: str, url: str | httpx.URL, **options: Any) -> Exchange:
        """`async with api._stream(...) as reply: async for chunk in reply: ...`

        It takes what `aforward` takes, and raises a bad status on entry. This is no call of the
        module: no hook runs, and the attributes go to the caller's own call.
        """
        endpoint = self._endpoint
        request = endpoint.request(method, url, **options)
        server = {"server.address": endpoint.host, "server.port": endpoint.port}
        annotate(**{"http.request.method": request.method}, **server)
        return Exchange(self._pool, request, self._timeout, self._cap)

    def extra_repr(self) -> str:
        limits = f"timeout={self._timeout:g}, max_connections={self._pool.limit}"
        return f"{str(self._endpoint)!r}, {limits}"
