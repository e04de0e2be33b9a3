"""Serves the pages on loopback, until the process is stopped."""

import os
import socket
import webbrowser
from collections.abc import Callable

import uvicorn

from msgflux.bridge.internal import start_thread
from msgflux.errors import ArgumentError
from msgflux.evals.internal import is_report
from msgflux.ui._app import Site, application
from msgflux.ui._folder import FolderSite
from msgflux.ui._guard import Guard
from msgflux.ui._report import ReportSite
from msgflux.values import Redactor


def serve(
    folder: str, *, port: int, browser: bool, redact: Redactor | None, say: Callable[[str], None]
) -> None:
    """`say` is given the address, once a browser can connect to it."""
    if not os.path.isdir(folder):
        raise ArgumentError(
            f"{folder} is not a folder. Give the one that the tapes are in, or a saved report's; "
            "for one tape, use `msgflux view`, and for a database, `msgflux runs`."
        )
    site: Site = ReportSite(folder) if is_report(folder) else FolderSite(folder, redact)
    guard = Guard(application(site))
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ArgumentError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give another with "
            "--port, or 0 for a free one."
        ) from None
    config = uvicorn.Config(
        guard,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,  # each path has the token
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    with listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        say(f"{origin}{guard.home}")
        if browser:  # in a thread, since a terminal's browser returns only when it is closed
            address = f"{origin}{guard.invitation()}"
            start_thread("msgflux browser", lambda: webbrowser.open(address))
        uvicorn.Server(config).run([listener])
