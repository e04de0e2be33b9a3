"""Calls to HTTP APIs, as a module.

`HTTP` (`_http`) is a module around a `Client` (`_client`), which the models use too. A client
builds each request with its `_endpoint`, which holds the credentials and any `_path_keys`. It sends
it as an `_exchange`, which keeps the deadline and reads the `_body` within the size cap. Requests
wait their turn in the `_pool`, which holds stock httpx `_transports`, set up with the environment's
`_proxy` and `_certificates`.
"""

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
