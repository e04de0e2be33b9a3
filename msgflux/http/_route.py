"""How to reach one origin: the proxy and the certificates that httpx would use."""

from __future__ import annotations

import functools
import os
import ssl
from contextlib import suppress
from importlib.util import find_spec

import anyio
import anyio.to_thread
import httpcore
import httpx

# httpx has no public way to ask which proxy it would choose, and NO_PROXY must mean the same here.
from httpx._utils import URLPattern, get_environment_proxies

from msgflux.bridge.internal import Permits, Ticket
from msgflux.errors import ArgumentError, MissingDependencyError
from msgflux.http._connection import Connection, core_url
from msgflux.http._sockets import Network
from msgflux.values.internal import Secret

KEEP_ALIVE = 5.0  # seconds; httpx's default, and that of many servers


class Route:
    """Reads the environment once, as an httpx client does, and makes connections."""

    def __init__(self, url: httpx.URL) -> None:
        self._origin = core_url(url).origin
        self._proxy = _proxy_for(url)
        if self._proxy and self._proxy.url.scheme.startswith("socks") and not find_spec("socksio"):
            raise MissingDependencyError(
                "The proxy settings name a SOCKS proxy. Run `pip install socksio`, or list the "
                "host in NO_PROXY.",
                name="socksio",
            )
        self._password = Secret(self._proxy.auth[1]) if self._proxy and self._proxy.auth else None
        self._tls_proxy = self._proxy is not None and self._proxy.url.scheme == "https"
        self._uses_tls = self._tls_proxy or url.scheme == "https"
        file = os.environ.get("SSL_CERT_FILE") or None
        folder = None if file else os.environ.get("SSL_CERT_DIR") or None
        self._trust = _trust(file, folder, _modified(file))

    async def connection(self) -> Connection:
        """A new one, which connects when it is first used."""
        context = await self._trust.context() if self._uses_tls else None
        proxy = None
        if self._proxy is not None:
            own = context if self._tls_proxy else None
            proxy = httpcore.Proxy(core_url(self._proxy.url), self._proxy.raw_auth, ssl_context=own)
        maker = httpcore.AsyncConnectionPool(
            context, proxy=proxy, keepalive_expiry=KEEP_ALIVE, network_backend=Network()
        )
        return Connection(maker.create_connection(self._origin))


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    try:
        proxies = {URLPattern(key): proxy for key, proxy in get_environment_proxies().items()}
        chosen = next((proxies[key] for key in sorted(proxies) if key.matches(url)), None)
        return None if chosen is None else httpx.Proxy(chosen)
    except (ValueError, httpx.InvalidURL):  # their text may quote a password
        raise ArgumentError(
            "The proxy settings are not valid. HTTP_PROXY, HTTPS_PROXY and ALL_PROXY take an "
            "http, https or socks5 URL, and NO_PROXY takes hosts with commas between them."
        ) from None


class _Trust:
    """An SSL context, built once and off the loop, as loading certificates is slow."""

    def __init__(self, file: str | None, folder: str | None) -> None:
        self._file, self._folder = file, folder
        self._context: ssl.SSLContext | None = None
        self._builder = Permits(1, lasting=True)

    async def context(self) -> ssl.SSLContext:
        ticket = Ticket(self._builder)
        await ticket.acquire()
        try:
            return self._context or await anyio.to_thread.run_sync(
                self._build, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
            )
        finally:
            ticket.release()

    def _build(self) -> ssl.SSLContext:
        if not (self._file or self._folder):
            self._context = httpx.create_ssl_context(trust_env=False)
            return self._context
        try:
            self._context = ssl.create_default_context(cafile=self._file, capath=self._folder)
        except OSError as error:
            raise ArgumentError(
                f"No certificates could be read from {self._file or self._folder} ({error}). "
                "Correct or unset SSL_CERT_FILE and SSL_CERT_DIR."
            ) from None
        return self._context


@functools.lru_cache(maxsize=8)
def _trust(file: str | None, folder: str | None, modified: int | None) -> _Trust:
    return _Trust(file, folder)


def _modified(file: str | None) -> int | None:
    with suppress(OSError):
        return os.stat(file).st_mtime_ns if file else None
    return None
