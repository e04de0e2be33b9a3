"""Tells the context's `network_guard` when code opens a connection or starts a process.

An audit hook sees sockets, `http.client` and subprocesses. It would miss a request on a connection
that httpx has kept alive, and all that uvloop does, so those get wrappers.
"""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from msgflux.runtime.internal import network_guard

_CONNECT, _REQUEST, _START = "open a connection", "send an HTTP request", "start a process"
_EVENTS = {
    **dict.fromkeys(("socket.connect", "socket.getaddrinfo", "socket.sendto"), _CONNECT),
    **dict.fromkeys(("http.client.connect", "http.client.send"), _REQUEST),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.fork", "os.forkpty"), _START),
    **dict.fromkeys(("os.exec", "os.spawn", "os.posix_spawn"), _START),
}
_METHODS = [
    *((name, "HTTPTransport", "handle_request", _REQUEST) for name in ("httpx", "httpx2")),
    *(
        (name, "AsyncHTTPTransport", "handle_async_request", _REQUEST)
        for name in ("httpx", "httpx2")
    ),
    *(("uvloop", "Loop", f"create_{name}", _CONNECT) for name in ("connection", "unix_connection")),
    ("uvloop", "Loop", "sock_connect", _CONNECT),
    *(("uvloop", "Loop", f"subprocess_{name}", _START) for name in ("exec", "shell")),
]
# By module and function. On Windows, an event loop makes its own pair of sockets by connecting.
_EXEMPT = {
    ("logging", "callHandlers"),
    ("importlib._bootstrap", "_find_and_load"),
    ("socket", "_fallback_socketpair"),
    ("socket", "socketpair"),
}
_RUNNERS = ("msgflux.nn.", "asyncio.runners", "trio._core._run")  # what is beyond is not this call


def watch_network() -> None:
    """Call it for each replay: a library may have been imported since, or a mock undone."""
    _add_audit_hook()
    for module, owner, name, what in _METHODS:
        cls = getattr(sys.modules.get(module), owner, None)
        if cls is not None and not hasattr(method := getattr(cls, name), "_msgflux_guarded"):
            setattr(cls, name, _guarded(method, what))


@functools.cache
def _add_audit_hook() -> None:
    def hook(event: str, args: object) -> None:
        if event in _EVENTS:
            _check(_EVENTS[event])

    sys.addaudithook(hook)


def _guarded(method: Callable[..., Any], what: str) -> Callable[..., Any]:
    @functools.wraps(method)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        _check(what)
        return method(*args, **kwargs)

    vars(guarded)["_msgflux_guarded"] = True
    return guarded


def _check(what: str) -> None:
    if (guard := network_guard.get()) is not None and not _is_exempt(sys._getframe()):
        guard(what)


def _is_exempt(frame: FrameType | None) -> bool:
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if (module, frame.f_code.co_name) in _EXEMPT:
            return True
        frame = None if module.startswith(_RUNNERS) else frame.f_back
    return False
