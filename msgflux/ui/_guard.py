"""Lets in only the user who started the server, and only from its own pages.

The token is the first part of each path. A cookie would also go to every other server on loopback.
"""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# With any port, since a tunnel may have another. A site that points its name here has neither.
_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Passes a request on without its token.

    Attributes:
        home: The path of the first page.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app, self.home = app, f"/{secrets.token_urlsafe(24)}/"
        self._invitation: str | None = None

    def invitation(self) -> str:
        """A path that leads home once. Other users can read the command that opens a browser."""
        self._invitation = f"/{secrets.token_urlsafe(24)}/"
        return self._invitation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._own_answer(scope["path"], Headers(scope=scope))
        inner = {**scope, "path": scope["path"][len(self.home) - 1 :]}
        await (answer or self._app)(inner, receive, send_with_headers)

    def _own_answer(self, path: str, headers: Headers) -> Response | None:
        host = headers.get("host", "")
        if not _HOST.fullmatch(host) or headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("msgflux ui answers only its own pages, on 127.0.0.1.", 403)
        if _starts_with(path, self.home):
            return None
        if self._invitation is not None and _starts_with(path, self._invitation):
            self._invitation = None
        elif not _starts_with(f"{path}/", self.home):
            return PlainTextResponse(
                "Open the whole address that `msgflux ui` printed. It is new at each start.", 403
            )
        return RedirectResponse(self.home, 303)


def _starts_with(path: str, secret: str) -> bool:
    return secrets.compare_digest(path[: len(secret)].encode(errors="replace"), secret.encode())
