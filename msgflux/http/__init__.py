"""Calls to HTTP APIs, as a module."""

from msgflux.http._errors import (
    DecodingError,
    RequestTimeoutError,
    ResponseTooLargeError,
    StatusError,
    TransportError,
)
from msgflux.http._http import HTTP

__all__ = [
    "HTTP",
    "DecodingError",
    "RequestTimeoutError",
    "ResponseTooLargeError",
    "StatusError",
    "TransportError",
]
