"""How a call to a model can fail, and what the server's report of it means."""

from __future__ import annotations

import html
import json
import re
from contextlib import suppress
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


_OVERFLOW_WORDINGS = (
    r"(?<!search_)context[ _](length|size|window|limit)",
    r"(prompt|input) (is )?too long",
    r"input token count.*(exceeds|only supports)",
    r"too large to process",
    r"maximum (allowed )?(model|input|prompt) length",
    r"prompt exceeds max",
    r"too[ _]many[ _]((prompt|input)[ _])?tokens(?!, please wait| per )",
    r"reduce the length of the messages",
    r"exceeded model token limit",
    r"range of input length",
    r"`inputs` (tokens \+|must have less than)",
)
_OVERFLOW = re.compile("|".join(_OVERFLOW_WORDINGS), re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"(?i)insufficient[_ ]balance|insufficient_quota|billing_(hard_limit|not_active)"
    r"|credit balance is too low"
)
_TRANSIENT = re.compile(r"(?i)server_error|api_error|overloaded|rate_limit|unavailable")
_BAD_GENERATION = ("tool_use_failed", "json_validate_failed", "output_parse_failed")
_MARKUP = re.compile(r"(?is)<(script|style)\b.*?(</\1>|$)|<[^<>]*>")
_MAX_BYTES_READ = 100_000
LARGEST_REPORT = 4 * 2**20  # parsed, JSON can take 25 times its size


class ErrorReport(NamedTuple):
    """What a server says went wrong.

    Attributes:
        text: Its words, with those of the provider behind it if it is a router.
        code: Its name for the fault.
        status: The HTTP status that it names.
        kind: Its name for the class of faults, which some give besides a code.
        generation: What the model wrote, if that is what the server refused.
    """

    text: str
    code: str | None = None
    status: int | None = None
    kind: str = ""
    generation: str = ""

    @classmethod
    def from_body(cls, body: bytes) -> ErrorReport:
        try:
            return cls.from_json(json.loads(body[:LARGEST_REPORT]))
        except (ValueError, RecursionError):
            text = body[:_MAX_BYTES_READ].decode(errors="replace")
            return cls(html.unescape(_MARKUP.sub(" ", text)))

    @classmethod
    def from_json(cls, body: Json) -> ErrorReport:
        error = _error_in(body)
        report = cls._read(error)
        metadata = error.get("metadata")
        if not (isinstance(metadata, dict) and (raw := metadata.get("raw"))):
            return report
        if isinstance(raw, str):
            with suppress(ValueError, RecursionError):
                raw = json.loads(raw)
        cause = cls._read(_error_in(raw))
        return report._replace(
            text=f"{report.text} ({metadata.get('provider_name') or 'upstream'}: {cause.text})",
            code=report.code or cause.code,
            kind=report.kind or cause.kind,
        )

    @classmethod
    def _read(cls, error: dict[str, Json]) -> ErrorReport:
        text = error.get("message") or error.get("detail") or error.get("error")
        labels = [error.get(name) for name in ("code", "type", "status", "status_code")]
        return cls(
            str(text or (error if any(error.values()) else "")),
            next((label for label in labels if label and isinstance(label, str)), None),
            next((label for label in labels if type(label) is int and 400 <= label < 600), None),
            str(error.get("type") or ""),
            str(error.get("failed_generation") or ""),
        )

    def is_overflow(self, status: int | None) -> bool:
        has_other_cause = status in (401, 402, 403, 404, 429) or self.is_bad_generation()
        return not has_other_cause and self._says(_OVERFLOW)

    def is_out_of_credit(self, status: int | None) -> bool:
        return status == 402 or self._says(_NO_CREDIT)

    def is_bad_generation(self) -> bool:
        """Whether the server refused what its model wrote. Another sample may pass."""
        return self.code in _BAD_GENERATION

    def is_transient(self, status: int | None) -> bool:
        if self.is_out_of_credit(status):
            return False
        if self.is_bad_generation():
            return True
        if status is None:
            return _TRANSIENT.search(f"{self.code} {self.kind}") is not None
        return is_transient(status)

    def _says(self, wording: re.Pattern[str]) -> bool:
        words = (self.code or "", self.kind, self.text)
        return any(wording.search(text[:2000]) for text in words)


def _error_in(body: Json) -> dict[str, Json]:
    if isinstance(body, list) and body:  # Gemini's
        body = body[0]
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": str(body)}
