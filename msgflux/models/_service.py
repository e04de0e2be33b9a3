"""An OpenAI-compatible server: its address and key, and how its requests fail."""

import json
import os
from collections.abc import Mapping

import httpx
from pydantic import SecretStr

from msgflux.basics.internal import Json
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
    ErrorReport,
    Malformed,
    ModelConnectionError,
    ModelError,
    ModelTimeoutError,
    Reported,
    TooLarge,
)
from msgflux.models._refusals import Refusals
from msgflux.models._retries import Retries
from msgflux.models._wire import decode, encode
from msgflux.values.internal import REDACTED, Secret

API = "openai"  # as spans name it; `server.address` tells the servers apart
_OPENAI = "api.openai.com"
_LARGEST_ANSWER = 256 * 2**20
_CHECK_URL = "Check base_url or OPENAI_BASE_URL, which usually ends in /v1"
_CHECK_KEY = "Check that api_key or OPENAI_API_KEY is a key for this server and model."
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
        # It goes into replies, where a replay would take the mark for a lost value.
        self.source = str(client.endpoint).replace(REDACTED, "*").rstrip("/")
        self.retries = Retries(model, max_retries, backoff)
        self._path = path
        self._keyless = not client.endpoint.sends_header("Authorization")
        self._refusals = Refusals(
            str(self),
            key,
            if_unauthorised=f"No API key was sent. {_GIVE_KEY}" if self._keyless else _CHECK_KEY,
            if_not_found=f"{_CHECK_URL}, and the model's name.",
        )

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

    def model_error(self, error: Exception) -> ModelError:
        """One of `FAILURES`, as the caller should see it."""
        if isinstance(error, StatusError):
            report = ErrorReport.from_body(error.response.content)
            reported = self._refusals.error(report, error.response.status_code)
            reported.retry_after = error.retry_after
            return reported
        if isinstance(error, Reported):
            report = ErrorReport.from_json(error.args[0])
            return self._refusals.error(report, report.status)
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

    def extra_repr(self) -> str:
        return f"{self.model!r}, base_url={str(self._client.endpoint)!r}"
