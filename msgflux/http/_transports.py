"""What the pool holds: stock httpx transports, of one connection each.

Libraries that mock or trace httpx patch that class, so they see every request.
"""

import ssl
from collections.abc import Mapping
from typing import Any

import anyio
import httpx
from anyio.abc import AsyncResource

from msgflux.errors import MissingDependencyError
from msgflux.http._certificates import trusted_certificates
from msgflux.http._proxy import proxy_for
from msgflux.values.internal import Secret

KEEP_ALIVE = 5.0  # seconds; httpx's default, and that of many servers

_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE)
# Given no context, httpx loads certificates for each transport, even one that never uses TLS.
_TRUSTS_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class PooledTransport:
    """Carries one request at a time. It connects when it has no live connection."""

    def __init__(self, transport: httpx.AsyncHTTPTransport) -> None:
        self._transport = transport
        self._socket: AsyncResource | None = None
        self.idle_since = 0.0
        self.connecting = False  # whether it is known that none of the request has been sent

    async def send(self, request: httpx.Request) -> httpx.Response:
        request.extensions["trace"] = self._follow
        try:
            return await self._transport.handle_async_request(request)
        finally:
            request.extensions.pop("trace", None)  # the caller keeps the request

    async def _follow(self, event: str, info: Mapping[str, Any]) -> None:
        if event.endswith((".connect_tcp.started", ".send_request_headers.started")):
            self.connecting = ".connect_tcp." in event
        elif event.endswith(".connect_tcp.complete"):
            # httpx forgets a socket whose TLS or SOCKS handshake is cancelled, and leaves it open.
            self._socket = info["return_value"]

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            try:
                await self._transport.aclose()
            finally:
                if self._socket is not None:
                    await self._socket.aclose()


class TransportFactory:
    """Makes the transports for one origin. It reads the environment once, as httpx clients do."""

    def __init__(self, url: httpx.URL) -> None:
        self._proxy = proxy = proxy_for(url)
        # While a `Secret` lives, its text is redacted everywhere.
        self._password = Secret(proxy.auth[1]) if proxy and proxy.auth else None
        uses_tls = url.scheme == "https" or (proxy is not None and proxy.url.scheme == "https")
        self._certificates = trusted_certificates() if uses_tls else None
        try:
            self._stock(_TRUSTS_NOBODY)  # so that httpx's slow imports stall no request
        except ImportError as error:
            raise MissingDependencyError(
                "The proxy settings name a SOCKS proxy. Run `pip install socksio`, or list the "
                "host in NO_PROXY.",
                name="socksio",
            ) from error

    async def create(self) -> PooledTransport:
        context = await self._certificates.context() if self._certificates else _TRUSTS_NOBODY
        return PooledTransport(self._stock(context))

    def _stock(self, context: ssl.SSLContext) -> httpx.AsyncHTTPTransport:
        proxy = self._proxy
        if proxy is not None and proxy.url.scheme == "https":
            proxy = httpx.Proxy(proxy.url, auth=proxy.auth, ssl_context=context)
        return httpx.AsyncHTTPTransport(verify=context, proxy=proxy, limits=_ONE_CONNECTION)
