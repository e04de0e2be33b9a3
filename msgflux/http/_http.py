"""The module that calls an HTTP API."""

from collections.abc import AsyncIterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import httpx

from msgflux.effects.internal import is_declared_idempotent
from msgflux.errors import ArgumentError, UsageError
from msgflux.http._attributes import method_attributes, request_attributes
from msgflux.http._client import Client, ClientModule
from msgflux.http._endpoint import Headers
from msgflux.http._errors import RequestTimeoutError, StatusError, TransportError
from msgflux.nn.internal import Args, Kwargs, has_hooks
from msgflux.runtime import annotate
from msgflux.runtime.internal import Safety, is_watched

_KEY = "idempotency-key"


class HTTP(ClientModule):
    """Calls one HTTP API, over connections that it keeps and reuses.

    One instance serves any number of callers, threads and event loops, and keeps nothing from one
    request to the next, not even cookies. It follows no redirect and repeats no request.

    GET, HEAD and OPTIONS are idempotent. PUT, DELETE and a request with an `Idempotency-Key`
    header may be repeated only as an equal request. Any other is an effect.

    Args:
        base_url: What paths are added to. A user and password in it are sent as basic
            authentication, and a query in it goes with every request.
        headers: Sent with every request. A value is a string or a pydantic `SecretStr`.
        idempotent: Whether every request is safe to make twice, as for an API that reads through
            POST.
        timeout: Seconds for a whole call, from queueing to the last byte. `None` for no deadline.
        max_connections: How many requests may be under way at once. The rest wait their turn.
        max_response_bytes: The largest body to accept, both before and after decompression.
        transport: An async httpx transport to send through, such as `httpx.MockTransport`. It
            takes the place of the kept connections and of the environment's proxies and
            certificates.
    """

    def __init__(
        self,
        base_url: str | httpx.URL,
        *,
        headers: Headers | None = None,
        idempotent: bool = False,
        timeout: float | None = 30,
        max_connections: int = 100,
        max_response_bytes: int = 64 * 2**20,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        client = Client(base_url, timeout, max_connections, max_response_bytes, headers, transport)
        super().__init__(client)
        if idempotent is not False:  # or else a subclass's own flag holds
            self.idempotent = idempotent

    def call_attributes(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """Those of an HTTP client's span, as far as the arguments tell them."""
        given = dict(zip(("method", "url"), args, strict=False)) | kwargs
        method, url = given.get("method", ""), given.get("url", "")
        stated = super().call_attributes(args, kwargs) | method_attributes(method)
        if self._is_known_early(method):
            with suppress(ArgumentError, UsageError):  # which the call itself will raise
                stated |= request_attributes(method, self._client.endpoint.address(url))
        return stated

    def _is_known_early(self, method: object) -> bool:
        """Whether the call is of a standard method, and no hook or subclass can change it."""
        inherits = (type(self).forward, type(self).aforward) == (HTTP.forward, HTTP.aforward)
        return inherits and not has_hooks(self) and bool(method_attributes(method))

    async def aforward(
        self,
        method: str,
        url: str | httpx.URL,
        *,
        params: Any = None,
        headers: Headers | None = None,
        json: Any = None,
        content: str | bytes | AsyncIterable[bytes] | None = None,
        data: Mapping[str, Any] | None = None,
        files: Any = None,
    ) -> httpx.Response:
        """Send a request, and return its response with the body read.

        Args:
            method: Such as `"GET"`.
            url: A path below `base_url`, or a whole URL with the same scheme, host and port.
            params: Added to the query.
            headers: Added to the module's, in place of any with the same name.
            json: A body, sent as JSON.
            content: A body, sent as it is.
            data: A body, sent as a form.
            files: Uploads, in any of httpx's forms.

        Raises:
            StatusError: On a 4xx or 5xx status.
            TransportError: If the connection fails.
            RequestTimeoutError: If the deadline passes.
            ResponseTooLargeError: If the body exceeds `max_response_bytes`.
            DecodingError: If the body cannot be decompressed.
        """
        body = {"json": json, "content": content, "data": data, "files": files}
        exchange = self._client.exchange(method, url, params=params, headers=headers, **body)
        if is_watched() and not self._is_known_early(method):
            annotate(**request_attributes(method, self._client.endpoint.address(url)))
        try:
            return await exchange.fetch()
        except (StatusError, TransportError, RequestTimeoutError) as error:
            if isinstance(error, StatusError):
                annotate(**{"error.type": str(error.response.status_code)})
            is_effect = self._safety([method], {"headers": headers}) == "effect"
            if error.in_doubt and is_effect and not is_declared_idempotent():
                error.retryable = False
            raise

    def _safety(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Safety:
        method, headers = args[0] if args else kwargs.get("method"), kwargs.get("headers")
        method = method.upper() if isinstance(method, str) else ""
        if self.idempotent or method in ("GET", "HEAD", "OPTIONS"):
            return "idempotent"
        names = headers if isinstance(headers, Mapping) else ()
        has_key = self._client.endpoint.sends_header(_KEY) or any(
            str(name).lower() == _KEY for name in names
        )
        return "if_equal" if has_key or method in ("PUT", "DELETE") else "effect"

    def extra_repr(self) -> str:
        client = self._client
        limits = f"timeout={client.timeout:g}, max_connections={client.max_connections}"
        return f"{str(client.endpoint)!r}, {limits}"
