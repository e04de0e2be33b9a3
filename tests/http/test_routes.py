"""Proxies and certificates, from the environment."""

import asyncio
import os
import select
import socket
import ssl
import sys
import threading
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec

import anyio
import httpx
import pytest
import trustme
from anyio import BrokenResourceError, EndOfStream

from msgflux.errors import ArgumentError, MissingDependencyError
from msgflux.http import HTTP, TransportError
from tests.support import require, until
from tests.support.servers import Exchange, LoopbackServer

pytestmark = pytest.mark.anyio

AUTHORITY = trustme.CA()


class TLSServer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.url = self.url.replace("http", "https")
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        AUTHORITY.issue_cert("127.0.0.1").configure_cert(self.context)

    def finish_request(self, request, client_address):
        try:
            with self.context.wrap_socket(request, server_side=True) as secure:
                super().finish_request(secure, client_address)
        except OSError:
            pass  # the client refused the certificate, or has gone
        finally:
            self.connections.discard(request)


class ProxyExchange(Exchange):
    do_CONNECT = Exchange._serve


@pytest.fixture
def secure():
    with TLSServer() as running:
        yield running


@pytest.fixture
def trusted(tmp_path, monkeypatch):
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))


@pytest.fixture
def proxy(secure):
    """Answers plain requests itself, and tunnels only ever to `secure`."""

    def handler(exchange):
        if exchange.command != "CONNECT":
            return exchange.reply(b"from the proxy")
        exchange.close_connection = True
        with socket.create_connection(secure.server_address) as upstream:
            exchange.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            peers = {upstream: exchange.connection, exchange.connection: upstream}
            while data := (ready := select.select(list(peers), [], [])[0][0]).recv(65536):
                peers[ready].sendall(data)
        return None

    with LoopbackServer() as running:
        running.RequestHandlerClass, running.handler = ProxyExchange, handler
        yield running


async def test_certificates_are_loaded_once_and_off_the_loop(secure, trusted, monkeypatch):
    builders, build = [], ssl.create_default_context

    def watched(**options):
        builders.append(threading.current_thread())
        return build(**options)

    monkeypatch.setattr(ssl, "create_default_context", watched)
    async with HTTP(secure.url) as one, HTTP(secure.url) as two, anyio.create_task_group() as group:
        for api in [one, two] * 4:
            group.start_soon(api.acall, "GET", "/")
    assert (len(secure.requests), len(builders)) == (8, 1)
    assert builders[0] is not threading.current_thread()
    await until(lambda: not secure.connections)


async def test_an_unknown_authority_is_refused_for_good(secure, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    with pytest.raises(httpx.ConnectError, match=r"verify failed.*SSL_CERT_FILE") as caught:
        await HTTP(secure.url).acall("GET", "/")
    assert (caught.value.retryable, secure.requests) == (False, [])


async def test_a_missing_certificate_file_is_named(secure, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    with pytest.raises(ArgumentError, match=r"gone\.pem.*SSL_CERT_FILE"):
        await HTTP(secure.url).acall("GET", "/")


async def test_a_tls_error_after_the_handshake_is_a_transport_error(secure, trusted):
    secure.handler = lambda exchange: os.write(exchange.connection.fileno(), b"not a TLS record")
    with pytest.raises(TransportError, match="lost its connection") as caught:
        await HTTP(secure.url).acall("GET", "/")
    assert isinstance(caught.value, httpx.ReadError)


@asynccontextmanager
async def stalled_handshake(monkeypatch, proxy_scheme=None):
    """Gives an `HTTP`, and a wait until its handshake is under way. Then expects it to hang up."""
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
        address = f"127.0.0.1:{listener.extra(anyio.abc.SocketAttribute.local_port)}"
        if proxy_scheme:
            monkeypatch.setenv("HTTPS_PROXY", f"{proxy_scheme}://{address}")
        peer = None

        async def under_way():
            nonlocal peer
            peer = await listener.listeners[0].accept()
            if (await peer.receive()).startswith(b"CONNECT"):
                await peer.send(b"HTTP/1.1 200 OK\r\n\r\n")
                await peer.receive()

        yield HTTP(f"https://{address}"), under_way
        async with peer:
            with anyio.fail_after(10), pytest.raises((EndOfStream, BrokenResourceError)):
                await peer.receive()


@pytest.mark.parametrize("proxy_scheme", [None, "http", "https", "socks5"])
@pytest.mark.usefixtures("trusted", "no_collector")
async def test_a_handshake_that_is_cancelled_closes_its_socket(monkeypatch, proxy_scheme):
    if proxy_scheme == "socks5":
        require(find_spec("socksio"), "socksio, from the `test` dependency group")
    async with (
        stalled_handshake(monkeypatch, proxy_scheme) as (api, under_way),
        anyio.create_task_group() as group,
    ):
        group.start_soon(api.acall, "GET", "/")
        await under_way()
        group.cancel_scope.cancel()


@pytest.mark.usefixtures("trusted", "no_collector")
def test_asyncio_may_cancel_a_handshake_again_in_the_clean_up(monkeypatch):
    async def main():
        async with stalled_handshake(monkeypatch) as (api, under_way):
            task = asyncio.create_task(api.acall("GET", "/"))
            await under_way()
            while task.cancel():
                await asyncio.sleep(0)

    asyncio.run(main())


async def test_plain_requests_go_to_the_proxy_unless_exempt(server, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//user:word@"))
    assert (await HTTP(server.url).acall("GET", "/a")).text == "from the proxy"
    _, target, headers, _ = proxy.requests[0]
    assert (target, headers["Proxy-Authorization"]) == (f"{server.url}/a", "Basic dXNlcjp3b3Jk")
    monkeypatch.setenv("NO_PROXY", "localhost, 127.0.0.1")
    assert (await HTTP(server.url).acall("GET", "/a")).json() == {"path": "/a"}


URLS = [
    *("http://api.test", "https://api.test", "https://api.test:8443", "http://API.test:80"),
    *("https://eu.api.test", "https://myapi.test", "https://bücher.test"),
    *("http://localhost:8000", "http://a.localhost"),
    *("http://127.0.0.1", "http://127.0.0.1:8000", "http://127.0.0.2", "http://[::1]:8000"),
]
EXEMPTIONS = [
    *("", "*", "a.test, *", " api.test , localhost,", "test", "API.TEST", "LocalHost"),
    *(".api.test", "*.api.test", "*api.test", "api.test.", "pi.test", ".", "bücher.test"),
    *("api.test:8443", "api.test:443", "api.test:80", "localhost:8000", ":8000"),
    *("127.0.0.1", "127.0.0.1:8000", "127.0.0.0/8", "127.0.0.1/32", "0.0.1"),
    *("::1", "0:0:0:0:0:0:0:1", "[::1]", "::1/128", "api.test:port"),
    *("http://api.test", "https://*.api.test", "https://api.test:443", "all://*api.test"),
    *("http://", "https://*", "all://", "all://*", "all://*:8000"),
]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("exempt", EXEMPTIONS)
async def test_the_proxy_is_the_one_that_an_httpx_client_chooses(monkeypatch, exempt):
    # The transports send nothing: each answers with the proxy that it was given.
    def remember(transport, *, proxy=None, **_):
        transport.proxy = proxy and str(proxy.url)

    async def answer(transport, request):
        return httpx.Response(200, json=[transport.proxy])

    async def close(transport):
        pass

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "__init__", remember)
    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", answer)
    monkeypatch.setattr(httpx.AsyncHTTPTransport, "aclose", close)

    async def ours(url):
        with suppress(ArgumentError):
            return (await HTTP(url).acall("GET", "")).json()

    async def theirs(url):
        with suppress(httpx.InvalidURL):
            return (await httpx.AsyncClient().get(url)).json()

    monkeypatch.setenv("NO_PROXY", exempt)
    for name in ("HTTP_PROXY", "ALL_PROXY", "https_proxy"):  # each is added to those before
        monkeypatch.setenv(name, f"{name.replace('_', '-')}.test:3128")
        assert {url: await ours(url) for url in URLS} == {url: await theirs(url) for url in URLS}


async def test_tls_is_tunnelled_and_the_tunnel_reused(secure, trusted, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    async with HTTP(secure.url, headers={"Authorization": "Bearer key"}) as api:
        for path in ("/a", "/b"):
            assert (await api.acall("GET", path)).json() == {"path": path}
    [(method, target, headers, _)] = proxy.requests
    assert (method, target) == ("CONNECT", f"127.0.0.1:{secure.server_port}")
    assert "Authorization" not in headers
    await until(lambda: not proxy.connections)


async def test_a_proxy_may_itself_speak_tls(server, secure, trusted, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", secure.url)
    assert (await HTTP(server.url).acall("GET", "/a")).json() == {"path": f"{server.url}/a"}
    assert server.requests == []


async def test_a_proxy_that_refuses_or_is_miswritten_is_named(secure, proxy, monkeypatch):
    proxy.handler = lambda exchange: exchange.reply(b"", 407)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    with pytest.raises(TransportError, match=r"407.*HTTPS_PROXY") as caught:
        await HTTP(secure.url).acall("GET", "/")
    assert isinstance(caught.value, httpx.ProxyError)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("http://", "ftp://user:marker@"))
    with pytest.raises(ArgumentError, match="HTTPS_PROXY") as caught:
        HTTP(secure.url)
    assert "marker" not in str(caught.value)


async def test_a_socks_proxy_names_the_library_that_it_needs(server, proxy, monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("ALL_PROXY", proxy.url.replace("http://", "socks5://"))
    with pytest.raises(MissingDependencyError, match="pip install socksio"):
        HTTP(server.url)


async def test_an_ipv6_address_may_be_written_in_capitals():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with HTTP(f"http://[::FFFF:7F00:1]:{closed.getsockname()[1]}") as api:
            with pytest.raises(httpx.ConnectError):
                await api.acall("GET", "/")
