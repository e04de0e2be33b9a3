"""How a call to a model can fail, and what the server's report of it means."""

from __future__ import annotations

import html
import json
import re
from typing import NamedTuple

from msgflux.basics.internal import Json
from msgflux.errors import DeadlineError, MsgfluxError
from msgflux.http.internal import is_transient
from msgflux.models._messages import Reply


class ModelError(MsgfluxError, RuntimeError):
    """A model gave no whole answer.

    It is also a `ConnectionError` if the connection failed or the answer was cut short, and a
    `TimeoutError` if the deadline passed.

    Attributes:
        status: The HTTP status, or the one named by an error inside an answer, or `None`.
        code: The server's name for the fault, such as `"insufficient_quota"`, or `None`.
        partial: What had arrived of a chat reply, with the finish reason `"error"`, or `None`.
        retryable: Whether `nn.Retry` may try again. False unless the model has `max_retries=0`.
        retry_after: The seconds that the server asked to wait, or `None`.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        partial: Reply | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        self.args = (message,)  # the built-in bases' initialisers differ
        self.status = status
        self.code = code
        self.partial = partial
        self.retryable = retryable
        self.retry_after = retry_after


class ContextOverflowError(ModelError):
    """The input is longer than the model can take."""


class ModelConnectionError(ModelError, ConnectionError):
    pass


class ModelTimeoutError(ModelError, DeadlineError):
    pass


class Reported(Exception):
    """An answer with a good status holds an error. Its argument is the parsed body."""


class Malformed(Exception):
    """An answer is not of the form that the API gives. Its argument says how."""


class TooLarge(Exception):
    """An answer is past one of our limits. Its argument says what was sent."""


_OVERFLOW = re.compile(
    r"(?i)context[ _](length|size|window)|prompt is too long|input token count.*exceeds"
    r"|too large to process|maximum (model|input) length"
)
_TRANSIENT = re.compile(r"server_error|overloaded|rate_limit|unavailable")
_MARKUP = re.compile(r"(?is)<(script|style)\b.*?(</\1>|$)|<[^<>]*>")
_MAX_BYTES_READ = 100_000
LARGEST_REPORT = 4 * 2**20  # parsed, JSON can take 25 times its size


class ErrorReport(NamedTuple):
    """What a server says went wrong."""

    text: str
    code: str | None = None
    status: int | None = None

    @classmethod
    def from_body(cls, body: bytes) -> ErrorReport:
        try:
            return cls.from_json(json.loads(body[:LARGEST_REPORT]))
        except (ValueError, RecursionError):
            text = body[:_MAX_BYTES_READ].decode(errors="replace")
            return cls(html.unescape(_MARKUP.sub(" ", text)))

    @classmethod
    def from_json(cls, body: Json) -> ErrorReport:
        if isinstance(body, list) and body:  # Gemini's
            body = body[0]
        if isinstance(body, dict) and isinstance(body.get("error"), dict):
            body = body["error"]
        if not isinstance(body, dict):
            return cls(str(body))
        text = body.get("message") or body.get("detail") or body.get("error") or body
        labels = [body.get(name) for name in ("code", "type", "status")]
        return cls(
            str(text),
            next((label for label in labels if label and isinstance(label, str)), None),
            next((label for label in labels if type(label) is int and 400 <= label < 600), None),
        )

    def is_overflow(self, status: int | None) -> bool:
        text = f"{self.code} {self.text[:2000]}"
        return status not in (401, 403, 404, 429) and _OVERFLOW.search(text) is not None

    def is_transient(self, status: int | None) -> bool:
        if status is None:
            return _TRANSIENT.search(self.code or "") is not None
        return is_transient(status)
