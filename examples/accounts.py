"""A stand-in for an account service, on the loopback interface, and the module that calls it."""

import json
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import quote, unquote

import anyio
import httpx

import msgflux.nn as nn


class AccountLookup(nn.Module):
    """Fetch an account, as `{"user_id": ..., "plan": ...}`. Use it in `async with`."""

    external = True
    idempotent = True

    def __init__(self, url: str, *, connections: int = 8) -> None:
        super().__init__()
        # trust_env=False keeps a proxy named in the environment away from loopback requests.
        self.client = httpx.AsyncClient(base_url=url, trust_env=False)
        # httpx's pool slows to a crawl when hundreds of callers queue in it, so they queue here.
        self.slots = anyio.Semaphore(connections)

    async def aforward(self, user_id: str) -> dict[str, str]:
        async with self.slots:
            response = await self.client.get(f"/accounts/{quote(user_id, safe='')}")
        account: dict[str, str] = response.raise_for_status().json()
        return account

    async def __aenter__(self) -> "AccountLookup":
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.client.aclose()


@contextmanager
def account_server() -> Iterator[str]:
    """Serve `/accounts/{user_id}` and `/history/{user_id}` on a free port; yield the base URL."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
            thread.join()


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps connections open
    disable_nagle_algorithm = True  # or each reply waits 40 ms between its headers and its body

    def handle(self) -> None:
        with suppress(ConnectionError):  # a cancelled caller hangs up
            super().handle()

    def do_GET(self) -> None:
        folder, _, user_id = self.path.rpartition("/")
        number = zlib.crc32(user_id.encode())
        facts = {
            "/accounts": {"plan": "premium" if number % 4 == 0 else "basic"},
            "/history": {"open_tickets": number % 5},
        }
        if folder not in facts or not user_id:
            self.send_error(404)
            return
        body = json.dumps({"user_id": unquote(user_id), **facts[folder]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Stay quiet: the pipeline logs its own calls."""
