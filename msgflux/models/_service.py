"""An OpenAI-compatible server: its address and key, its failures, and the retries."""

import json
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import httpx
from pydantic import SecretStr

from msgflux.basics.internal import Json, count, number
from msgflux.bridge.internal import ASYNC
from msgflux.errors import ArgumentError, UsageError
from msgflux.http import (
    DecodingError,
    RequestTimeoutError,
    ResponseTooLargeError,
    StatusError,
    TransportError,
)
from msgflux.http.internal import RETRY_ADVICE, Client, ClientModule, Exchange, Headers
from msgflux.models._errors import (
    ContextOverflowError,
    ErrorReport,
    Malformed,
    ModelConnectionError,
    ModelError,
    ModelTimeoutError,
    Reported,
    TooLarge,
)
from msgflux.models._wire import decode, encode
from msgflux.nn.internal import Backoff, retry
from msgflux.runtime import annotate
from msgflux.values.internal import Secret, without_secrets

T = TypeVar("T")

_OPENAI = "api.openai.com"
_LARGEST_ANSWER = 256 * 2**20
_LONGEST_BACKOFF = 8.0
_LONGEST_QUOTE = 500
_CHECK_URL = "Check base_url or OPENAI_BASE_URL, which usually ends in /v1"
_GIVE_KEY = "Pass api_key=, or set OPENAI_API_KEY."


class Service:
    """Sends one model's requests."""

    FAILURES = (
        *(StatusError, TransportError, RequestTimeoutError, ResponseTooLargeError, DecodingError),
        *(Reported, Malformed, TooLarge),
    )

    def __init__(
        self, model: str, path: str, client: Client, key: Secret, max_retries: int, backoff: float
    ) -> None:
        if not isinstance(model, str) or not model:
            raise ArgumentError("model must be the name by which the server knows the model.")
        self.model, self.client = model, client
        self._path, self._key = path, key
        self._max_retries = count("max_retries", max_retries, 0)
        self._backoff = number("backoff", backoff)
        self._keyless = not client.endpoint.sends_header("Authorization")

    def __str__(self) -> str:
        return f"The model {self.model!r} at {self.client.endpoint}"

    def post(self, content: bytes) -> Exchange:
        if self._keyless and self.client.endpoint.host == _OPENAI:
            raise ModelError(
                f"{self} needs an API key. {_GIVE_KEY} For another server, pass base_url=, or "
                "set OPENAI_BASE_URL."
            )
        return self.client.exchange("POST", self._path, content=content)

    async def fetch_json(self, content: bytes) -> dict[str, Json]:
        """Send one request, and read its whole answer."""
        response = await self.post(content).fetch()
        self.refuse_redirect(response)
        return decode(response.content)

    def refuse_redirect(self, response: httpx.Response) -> None:
        if response.status_code >= 300:
            raise ModelError(
                f"{self} answered with a redirect ({response.status_code}), which is not "
                f"followed. {_CHECK_URL}, and whether it should begin with https.",
                status=response.status_code,
            )

    async def retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` while it raises a retryable `ModelError`, within the bounds."""
        made = 0

        def numbered(number: int) -> Awaitable[T]:
            nonlocal made
            made = number
            if number > 1:
                annotate(**{"http.request.resend_count": number - 1})
            return attempt()

        def pause_after(number: int, error: Exception) -> float | None:
            backoff = Backoff(self._backoff, _LONGEST_BACKOFF)
            return backoff.pause(number, error) if isinstance(error, ModelError) else None

        try:
            attempts = self._max_retries + 1
            return await retry(
                numbered, ASYNC, name=self.model, attempts=attempts, pause_after=pause_after
            )
        except ModelError as error:
            if error.retryable and self._max_retries:
                error.retryable = False  # or an outer Retry would multiply the attempts
                asked = error.retry_after or 0
                wait = f" The server asks for a wait of {asked:.0f} s." if asked >= 1 else ""
                error.args = (f"{error}{wait} Gave up after attempt {made}.",)
            raise

    def model_error(self, error: Exception) -> ModelError:
        """One of `FAILURES`, as the caller should see it."""
        if isinstance(error, StatusError):
            report = ErrorReport.from_body(error.response.content)
            reported = self._reported_error(report, error.response.status_code)
            reported.retry_after = error.retry_after
            return reported
        if isinstance(error, Reported):
            report = ErrorReport.from_json(error.args[0])
            return self._reported_error(report, report.status)
        if isinstance(error, TransportError | RequestTimeoutError):
            kind = ModelConnectionError if isinstance(error, TransportError) else ModelTimeoutError
            text = str(error).replace(RETRY_ADVICE, "Check the server's log and any proxy.")
            return kind(f"The model {self.model!r} failed: {text}", retryable=error.retryable)
        if isinstance(error, ResponseTooLargeError):
            return ModelError(f"{self} sent over {_LARGEST_ANSWER:,} bytes. Ask for less.")
        if isinstance(error, TooLarge):
            return ModelError(f"{self} sent {error}. Ask for less.")
        if isinstance(error, DecodingError):
            return ModelError(str(error))
        return ModelError(
            f"{self} gave an answer that is not the OpenAI API's: {error}. {_CHECK_URL}."
        )

    def _reported_error(self, report: ErrorReport, status: int | None) -> ModelError:
        code = report.code and self._quote(report.code)
        # With a 401, servers quote the key in part, which no search for the whole would find.
        reason = "" if status == 401 else self._quote(report.text)
        reason = f": {reason.rstrip('.')}." if reason else "."
        if report.is_overflow(status):
            return ContextOverflowError(
                f"{self} cannot fit the input in its context{reason} Send less text, ask for fewer "
                "output tokens, or use a model with a larger context.",
                status=status,
                code=code,
            )
        transient = report.is_transient(status)
        title = f"{status} {httpx.codes.get_reason_phrase(status)}" if status else "an error"
        return ModelError(
            f"{self} answered with {title.strip()}{reason} {self._advice(status, transient)}",
            status=status,
            code=code,
            retryable=transient,
        )

    def _advice(self, status: int | None, transient: bool) -> str:
        if status in (401, 403):
            if self._keyless:
                return f"No API key was sent. {_GIVE_KEY}"
            return "Check that api_key or OPENAI_API_KEY is a key for this server and model."
        if status in (404, 405):
            return f"{_CHECK_URL}, and the model's name."
        if status == 429:
            return "Check your quota, or send less with nn.Limit."
        if transient or status is None:
            return "Try later, or add another model with nn.Fallback."
        return "Check the input and the model's settings."

    def _quote(self, text: str) -> str:
        """The server's words, on one short line and without the key."""
        text = without_secrets(text)
        if self._key.text:  # a short key is not redacted above
            text = re.sub(rf"(?<!\w){re.escape(self._key.text)}(?!\w)", "[redacted]", text)
        text = " ".join(text.split(maxsplit=_LONGEST_QUOTE))
        shown = "".join(filter(str.isprintable, text[:_LONGEST_QUOTE]))
        return f"{shown}…" if len(text) > _LONGEST_QUOTE else shown


def client_for(
    base_url: str | None,
    key: Secret,
    headers: Headers | None,
    timeout: float | None,
    max_connections: int,
    transport: httpx.AsyncBaseTransport | None,
) -> Client:
    if headers is not None and not isinstance(headers, Mapping):
        raise UsageError(f"headers= takes a dict, not {type(headers).__name__}.")
    if base_url is None:
        base_url = os.environ.get("OPENAI_BASE_URL") or f"https://{_OPENAI}/v1"
    authorization = {"Authorization": Secret(f"Bearer {key.text}")} if key.text else {}
    sent: Headers = {"Content-Type": "application/json", **authorization, **(headers or {})}
    return Client(base_url, timeout, max_connections, _LARGEST_ANSWER, sent, transport)


def checked_key(given: str | SecretStr | None) -> Secret:
    if given is None:
        given = os.environ.get("OPENAI_API_KEY", "")
    elif isinstance(given, SecretStr):
        given = given.get_secret_value()
    elif not isinstance(given, str):
        raise UsageError(f"api_key must be a string or a SecretStr, not {type(given).__name__}.")
    given = given.strip()  # a key read from a file ends in a newline
    if not (given.isascii() and given.isprintable()):
        raise ArgumentError(
            "The API key has a line break or a character that is not ASCII. "
            "Check api_key or OPENAI_API_KEY."
        )
    return Secret(given)


def request_fields(
    settings: Mapping[str, object], extra_body: Mapping[str, object] | None, *reserved: str
) -> dict[str, Json]:
    """What goes in every request: `extra_body` over the settings, less whatever is `None`."""
    if extra_body is not None and not isinstance(extra_body, Mapping):
        raise UsageError(f"extra_body= takes a dict, not {type(extra_body).__name__}.")
    merged = {**settings, **(extra_body or {})}
    for name in reserved:
        if name in merged:
            raise ArgumentError(f"extra_body cannot set {name!r}, which each call decides.")
    fields = {name: value for name, value in merged.items() if value is not None}
    checked: dict[str, Json] = json.loads(encode(fields))  # also a deep copy
    return checked


class ServedModel(ClientModule):
    """What the chat and embedding models share."""

    idempotent = True

    def __init__(self, service: Service) -> None:
        super().__init__(service.client)
        self._service = service

    @property
    def model(self) -> str:
        """The name by which the server knows the model."""
        return self._service.model

    def _span_attributes(self, operation: str) -> dict[str, Json]:
        return {
            "otel.name": f"{operation} {self.model}",
            "otel.kind": "client",
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": "openai",  # the API spoken; server.address tells the host
            "gen_ai.request.model": self.model,
        }

    def extra_repr(self) -> str:
        return f"{self.model!r}, base_url={str(self._client.endpoint)!r}"
