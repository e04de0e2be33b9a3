"""How a request can fail. These derive from httpx's classes, which `msgflux.errors` cannot load."""

import datetime as dt
import math
import re
import ssl
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime

import httpx

from msgflux.errors import ArgumentError, DeadlineError, MsgfluxError
from msgflux.values.internal import DEFAULT_POLICY, without_secrets


class _Failure(MsgfluxError, httpx.HTTPError):
    """All state is in `args` and instance attributes, from which pickle and tapes rebuild it."""

    retryable: bool
    retry_after: float | None
    in_doubt: bool

    def __init__(
        self,
        message: str,
        *,
        request: httpx.Request | None = None,
        retryable: bool = False,
        in_doubt: bool = True,
    ) -> None:
        httpx.HTTPError.__init__(self, message)  # the other bases disagree on their arguments
        if request is not None:
            self.request = request
        self.retryable, self.in_doubt = retryable, in_doubt
        self.retry_after = None

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, (type(self), self.args), vars(self)


def _rebuild(cls: type[_Failure], args: tuple[object, ...]) -> _Failure:
    error = cls.__new__(cls)
    error.args = args
    return error


class StatusError(_Failure, httpx.HTTPStatusError):
    """The server answered with a 4xx or 5xx status. Also an `httpx.HTTPStatusError`.

    Attributes:
        response: The answer, with as much of its body as could be read within the size cap.
        retryable: True for 408, 409, 429 and 503. For another 5xx, if the request is idempotent.
        in_doubt: Whether the request may have had its effect: true for a 5xx other than 503.
        retry_after: The seconds that `retry-after-ms` or `Retry-After` asks for, or `None`.
    """

    def __init__(self, message: str, *, request: httpx.Request, response: httpx.Response) -> None:
        status = response.status_code
        retryable, in_doubt = is_transient(status), status >= 500 and status != 503
        super().__init__(message, request=request, retryable=retryable, in_doubt=in_doubt)
        self.response = response
        self.retry_after = _retry_after(response.headers)


class TransportError(_Failure, ConnectionError, httpx.TransportError):
    """A connection could not be made, or broke.

    Also a `ConnectionError`, and the `httpx.TransportError` that httpx would have raised, such as
    `httpx.ConnectError`.

    Attributes:
        in_doubt: Whether the request may have arrived.
        retryable: False if a certificate was refused, or if the request is an effect in doubt.
    """


class RequestTimeoutError(_Failure, DeadlineError, httpx.TimeoutException):
    """The deadline passed. Also a `TimeoutError` and an `httpx.TimeoutException`.

    Attributes:
        in_doubt: Whether the request may have arrived.
        retryable: False if the request is an effect in doubt.
    """


class ResponseTooLargeError(_Failure, ValueError, httpx.RequestError):
    """A body exceeds `max_response_bytes`. Also a `ValueError`. Not retryable."""


class DecodingError(_Failure, ValueError, httpx.DecodingError):
    """A body cannot be decompressed. Also an `httpx.DecodingError`. Not retryable."""


class ConnectError(TransportError, httpx.ConnectError):
    pass


class ProxyError(TransportError, httpx.ProxyError):
    pass


class ReadError(TransportError, httpx.ReadError):
    pass


class WriteError(TransportError, httpx.WriteError):
    pass


class RemoteProtocolError(TransportError, httpx.RemoteProtocolError):
    pass


_CREDENTIALS = "Check the credentials in headers=."
_STATUS_FIXES = {
    401: _CREDENTIALS,
    403: _CREDENTIALS,
    404: "Check the path and base_url.",
    407: "Check the credentials in the proxy's URL.",
    429: "Send less with nn.Limit, or give it more attempts with nn.Retry.",
}
RETRY_ADVICE = "If the request is idempotent, nn.Retry can give it more attempts."
_KINDS: dict[type[Exception], tuple[type[TransportError], str, str]] = {
    httpx.ConnectError: (
        ConnectError,
        "could not connect",
        "Check base_url and any proxy, and that the server is up.",
    ),
    httpx.ProxyError: (
        ProxyError,
        "was refused by the proxy",
        "Check HTTPS_PROXY, ALL_PROXY and NO_PROXY.",
    ),
    httpx.ReadError: (ReadError, "lost its connection", RETRY_ADVICE),
    httpx.WriteError: (WriteError, "lost its connection", RETRY_ADVICE),
    httpx.RemoteProtocolError: (RemoteProtocolError, "got no whole, valid answer", RETRY_ADVICE),
}
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
# Protocol errors go on to quote the bytes at fault, which may hold a key or a query.
_QUOTED_BYTES = re.compile(r":? *(bytearray\(|\bb['\"]).*", re.DOTALL)


def is_transient(status: int) -> bool:
    """Whether the same request may succeed later."""
    return status in (408, 409, 429) or status >= 500


def describe(request: httpx.Request) -> str:
    """The method and URL, without the query or a key."""
    url = request.url
    path = url.raw_path.partition(b"?")[0]
    return DEFAULT_POLICY.scrub(f"{request.method} {url.scheme}://{(url.netloc + path).decode()}")


def status_error(response: httpx.Response) -> StatusError:
    # The server's own words stay out, as they often repeat the key or the query.
    status, request = response.status_code, response.request
    title = f"{status} {httpx.codes.get_reason_phrase(status)}".strip()
    usual = RETRY_ADVICE if is_transient(status) else "Check the request."
    return StatusError(
        f"{describe(request)} was answered with {title}. {_STATUS_FIXES.get(status, usual)} "
        "The server's reason is in error.response.text.",
        request=request,
        response=response,
    )


def transport_error(error: httpx.TransportError, request: httpx.Request) -> MsgfluxError:
    """Our form of what a transport raised."""
    causes = list(_causes(error))
    detail = next((str(cause) for cause in reversed(causes) if str(cause)), type(error).__name__)
    detail = _QUOTED_BYTES.sub("", detail).replace(f"?{request.url.query.decode()}", "")
    detail, what = without_secrets(detail).rstrip("."), describe(request)
    if isinstance(error, httpx.LocalProtocolError):
        return ArgumentError(f"{what} cannot be sent ({detail}). Check its headers and body.")
    in_doubt = not isinstance(error, _NEVER_SENT)
    seconds = request.extensions.get("timeout", {}).get("connect")
    if isinstance(error, httpx.ConnectTimeout) and seconds is not None:
        message = (
            f"{what} could not connect within {seconds:g} s. "
            "Check base_url and any proxy, and that the server is up, or raise connect_timeout."
        )
        return RequestTimeoutError(message, request=request, retryable=True, in_doubt=False)
    if isinstance(error, httpx.TimeoutException):
        message = f"{what} timed out in its transport ({detail}). {RETRY_ADVICE}"
        return RequestTimeoutError(message, request=request, retryable=True, in_doubt=in_doubt)
    kind, happened, fix = _KINDS.get(type(error), (TransportError, "failed", RETRY_ADVICE))
    distrusted = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes)
    if distrusted:
        fix = "Check the host's name, or name its certificate authority in SSL_CERT_FILE."
    message = f"{what} {happened} ({detail}). {fix}"
    return kind(message, request=request, retryable=not distrusted, in_doubt=in_doubt)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error and what led to it, as far as the operating system's or TLS's own account."""
    cause: BaseException | None = error
    for _ in range(8):
        if cause is None:
            return
        yield cause
        if isinstance(cause, OSError) and cause.errno is not None:
            return
        if isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        else:  # httpcore cuts the chain, but keeps the original as its error's argument
            wrapped = (arg for arg in cause.args if isinstance(arg, BaseException))
            cause = cause.__cause__ or next(wrapped, None)


def _retry_after(headers: httpx.Headers) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    try:
        moment = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        return None
