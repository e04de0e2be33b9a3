"""A stand-in for a feature service: a process on the loopback interface that hashes texts."""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import msgflux.nn as nn

BUCKETS = 2**13  # few, as each replayed request has a gradient for the whole embedding table


@contextmanager
def feature_server(url: str = "http://127.0.0.1:0") -> Iterator[str]:
    """Serve `POST /ngrams`, and yield the base URL. Pass an earlier one to use its port again."""
    command = [sys.executable, __file__, str(urlsplit(url).port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        if not (port := process.stdout.readline()):
            raise RuntimeError(f"the feature service could not start at {url}")
        yield f"http://127.0.0.1:{int(port)}"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps connections open
    disable_nagle_algorithm = True
    ngrams = nn.HashedNGrams(BUCKETS)

    def handle(self) -> None:
        with suppress(ConnectionError):  # a cancelled caller hangs up
            super().handle()

    def do_POST(self) -> None:
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"]
        body = json.dumps(self.ngrams([text])[0].tolist()).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Stay quiet."""


if __name__ == "__main__":
    server = _Server(("127.0.0.1", int(sys.argv[1])), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()  # so it ends with its parent, however that ends
