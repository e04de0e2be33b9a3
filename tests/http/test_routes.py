"""Proxies and certificates, from the environment."""

import select
import socket
import ssl
import sys
import threading

import anyio
import httpx
import pytest
import trustme

from msgflux.errors import ArgumentError, MissingDependencyError
from msgflux.http import HTTP, TransportError
from tests.support import until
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


async def test_a_handshake_that_is_cancelled_closes_its_socket(trusted):
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listeners:
        api = HTTP(f"https://127.0.0.1:{listeners.extra(anyio.abc.SocketAttribute.local_port)}")
        async with anyio.create_task_group() as group:
            group.start_soon(api.acall, "GET", "/")
            peer = await listeners.listeners[0].accept()
            await peer.receive()
            group.cancel_scope.cancel()
        async with peer:
            with (
                anyio.fail_after(10),
                pytest.raises((anyio.EndOfStream, anyio.BrokenResourceError)),
            ):
                await peer.receive()


async def test_plain_requests_go_to_the_proxy_unless_exempt(server, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//user:word@"))
    assert (await HTTP(server.url).acall("GET", "/a")).text == "from the proxy"
    _, target, headers, _ = proxy.requests[0]
    assert (target, headers["Proxy-Authorization"]) == (f"{server.url}/a", "Basic dXNlcjp3b3Jk")
    monkeypatch.setenv("NO_PROXY", "localhost, 127.0.0.1")
    assert (await HTTP(server.url).acall("GET", "/a")).json() == {"path": "/a"}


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
