"""What sends the requests of `HTTP` and of the models, and the base of those modules."""

import math
from typing import Any, Protocol, Self

import httpx

from msgflux.basics.internal import count, positive
from msgflux.bridge.internal import refuse_to_stall
from msgflux.errors import UsageError
from msgflux.http._endpoint import Endpoint, Headers
from msgflux.http._exchange import Exchange
from msgflux.http._pool import Pool
from msgflux.nn import Module
from msgflux.nn.internal import Args, Kwargs


class Client:
    """Sends requests to one endpoint. It takes the arguments of `HTTP`.

    It is not a module: no hook runs, and a request's attributes go to the current call.
    """

    def __init__(
        self,
        base_url: str | httpx.URL,
        timeout: float | None,
        max_connections: int,
        max_response_bytes: int,
        headers: Headers | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
        connect_timeout: float | None = None,
    ) -> None:
        if transport is not None and not isinstance(transport, httpx.AsyncBaseTransport):
            raise UsageError(
                "transport= takes an async httpx transport, such as httpx.MockTransport or "
                f"httpx.AsyncHTTPTransport, not {type(transport).__name__}."
            )
        self.endpoint = Endpoint(base_url, headers)
        self.timeout = math.inf if timeout is None else positive("timeout", timeout)
        if connect_timeout is not None:
            connect_timeout = positive("connect_timeout", connect_timeout)
        self._connect_timeout = connect_timeout
        self.max_response_bytes = count("max_response_bytes", max_response_bytes)
        self.max_connections = count("max_connections", max_connections)
        self._pool = Pool(self.endpoint.url, self.max_connections, transport)

    def exchange(self, method: str, url: str | httpx.URL, **options: Any) -> Exchange:
        """A request that is ready to be sent. It takes the arguments of `HTTP.aforward`."""
        request = self.endpoint.request(method, url, **options)
        if self._connect_timeout is not None:
            request.extensions["timeout"] = {"connect": self._connect_timeout}
        return Exchange(self._pool, request, self.timeout, self.max_response_bytes)

    async def aclose(self) -> None:
        await self._pool.aclose()

    def close(self) -> None:
        self._pool.close()


class _Closable(Protocol):
    async def aclose(self) -> None: ...
    def close(self) -> None: ...


class ClosableModule(Module):
    """An external module with a client, whose connections `close` or a `with` block closes."""

    external = True
    _keeps_arguments = True
    _client: _Closable

    async def aclose(self) -> None:
        """Close the connections of every loop, and the `transport` if one was given.

        A connection in use is closed when its request ends. A later call opens a new one.
        """
        await self._client.aclose()

    def close(self) -> None:
        """`aclose`, for plain code."""
        refuse_to_stall(f"{self.name}.close()", "await module.aclose()")
        self._client.close()

    def __enter__(self) -> Self:
        refuse_to_stall(f"Leaving `with {self.name}(...)`", "async with")
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


class ClientModule(ClosableModule):
    """One whose client is ours."""

    _client: Client

    def __init__(self, client: Client) -> None:
        self._client = client

    def call_attributes(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """That it is a client, and of which server."""
        server = self._client.endpoint
        return {"otel.kind": "client", "server.address": server.host, "server.port": server.port}
