"""Uvicorn on loopback, and a reader of server-sent events."""

import json
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn


@contextmanager
def serving(app):
    """Run an ASGI app in a thread, and yield its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(20)
    assert not thread.is_alive(), "a request is still running"


def events_in(text):
    """The name and data of each event. The data must be strict JSON, on one line."""
    lines = [line for line in text.splitlines() if line and not line.startswith((":", "id: "))]
    return [
        (
            name.removeprefix("event: "),
            json.loads(data.removeprefix("data: "), parse_constant=pytest.fail),
        )
        for name, data in zip(lines[::2], lines[1::2], strict=True)
    ]
