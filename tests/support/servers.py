"""A real HTTP server on loopback, whose replies a test writes."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Exchange(BaseHTTPRequestHandler):
    """One request. A test's handler reads `path`, `headers` and `body`, and calls `reply`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers, self.body))
        self.server.handler(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _serve

    def reply(self, content, status=200, headers=None):
        if not isinstance(content, bytes):
            headers = {"Content-Type": "application/json", **(headers or {})}
            content = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass


class LoopbackServer(ThreadingHTTPServer):
    """Set `handler` to a function of an `Exchange`. By default it replies with the path."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.handler = lambda exchange: exchange.reply({"path": exchange.path})
        self.requests = []
        self.accepted = 0
        self.connections = set()  # those that are open

    def process_request(self, request, client_address):
        self.accepted += 1
        self.connections.add(request)
        super().process_request(request, client_address)

    def finish_request(self, request, client_address):
        try:
            with contextlib.suppress(ConnectionError):  # the client has gone
                super().finish_request(request, client_address)
        finally:
            self.connections.discard(request)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()
