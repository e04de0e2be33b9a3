"""An OpenAI-compatible server: its address and key, and how its requests fail."""

import json
from collections.abc import Mapping

import httpx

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
from msgflux.models._keys import OPENAI_HOST, Key, default_url
from msgflux.models._refusals import Refusals
from msgflux.models._retries import Retries
from msgflux.models._wire import decode, encode
from msgflux.values.internal import REDACTED, Secret

API = "openai"  # as spans name it; `server.address` tells the servers apart
_LARGEST_ANSWER = 256 * 2**20
_CHECK_URL = "Check base_url or OPENAI_BASE_URL, which usually ends in /v1"
_CHECK_KEY = "Check that api_key or OPENAI_API_KEY is a key for this server and model."
_GIVE_KEY = "Pass api_key=, or set OPENAI_API_KEY."
_WITHHELD = (
    "OPENAI_API_KEY was withheld, as it goes only to OpenAI over https, or to the origin of "
    "OPENAI_BASE_URL. Pass this server's key as api_key=."
)


class Service:
    """Sends one model's requests."""

    FAILURES = (
        *(StatusError, TransportError, RequestTimeoutError, ResponseTooLargeError, DecodingError),
        *(Reported, Malformed, TooLarge),
    )

    def __init__(
        self, model: str, path: str, client: Client, key: Key, max_retries: int, backoff: float
    ) -> None:
        if not isinstance(model, str) or not model:
            raise ArgumentError("model must be the name by which the server knows the model.")
        self.model, self.client = model, client
        # It goes into replies, where a replay would take the mark for a lost value.
        self.source = str(client.endpoint).replace(REDACTED, "*").rstrip("/")
        self.retries = Retries(model, max_retries, backoff)
        self._path = path
        self._keyless = not client.endpoint.sends_header("Authorization")
        self._give_key = _WITHHELD if key.withheld else _GIVE_KEY
        no_key = f"No API key was sent. {self._give_key}"
        self._refusals = Refusals(
            str(self),
            key.secret,
            if_unauthorised=no_key if self._keyless else _CHECK_KEY,
            if_not_found=f"{_CHECK_URL}, and the model's name.",
        )

    def __str__(self) -> str:
        return f"The model {self.model!r} at {self.client.endpoint}"

    def post(self, content: bytes) -> Exchange:
        if self._keyless and self.client.endpoint.host == OPENAI_HOST:
            raise ModelError(
                f"{self} needs an API key. {self._give_key} For another server, pass base_url=, "
                "or set OPENAI_BASE_URL."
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
        report = report_in(error)
        if report and isinstance(error, StatusError):
            response = error.response
            reported = self._refusals.error(report, response.status_code, response.headers)
            reported.retry_after = error.retry_after
            return reported
        if report:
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


def report_in(error: Exception) -> ErrorReport | None:
    """What the server said, if the failure is one that it reported."""
    if isinstance(error, StatusError):
        return ErrorReport.from_body(error.response.content)
    return ErrorReport.from_json(error.args[0]) if isinstance(error, Reported) else None


def client_for(
    base_url: str | None,
    key: Key,
    headers: Headers | None,
    timeout: float | None,
    connect_timeout: float | None,
    max_connections: int,
    transport: httpx.AsyncBaseTransport | None,
) -> Client:
    if headers is not None and not isinstance(headers, Mapping):
        raise UsageError(f"headers= takes a dict, not {type(headers).__name__}.")
    url, token = default_url() if base_url is None else base_url, key.secret.text
    authorization = {"Authorization": Secret(f"Bearer {token}")} if token else {}
    sent: Headers = {"Content-Type": "application/json", **authorization, **(headers or {})}
    return Client(url, timeout, max_connections, _LARGEST_ANSWER, sent, transport, connect_timeout)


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
