"""The module that calls an HTTP API."""

from collections.abc import AsyncIterable, Mapping
from typing import Any

import httpx

from msgflux.http._client import Client, ClientModule
from msgflux.http._endpoint import Headers


class HTTP(ClientModule):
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
        headers: Headers | None = None,
        timeout: float | None = 30,
        max_connections: int = 100,
        max_response_bytes: int = 64 * 2**20,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        client = Client(base_url, timeout, max_connections, max_response_bytes, headers, transport)
        super().__init__(client)

    async def aforward(
        self,
        method: str,
        url: str | httpx.URL,
        *,
        params: Any = None,
        headers: Headers | None = None,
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
        exchange = self._client.exchange(method, url, params=params, headers=headers, **body)
        return await exchange.fetch()

    def extra_repr(self) -> str:
        client = self._client
        limits = f"timeout={client.timeout:g}, max_connections={client.max_connections}"
        return f"{str(client.endpoint)!r}, {limits}"
