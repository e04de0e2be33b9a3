"""What a request says of itself, under the names of OpenTelemetry's HTTP conventions."""

from msgflux.http._path_keys import keys_in
from msgflux.values.internal import DEFAULT_POLICY, REDACTED

_METHODS = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE")


def method_attributes(method: object) -> dict[str, str]:
    """Nothing, unless it is a standard method."""
    name = method.upper() if isinstance(method, str) else ""
    return {"otel.name": name, "http.request.method": name} if name in _METHODS else {}


def request_attributes(method: str, address: str) -> dict[str, str]:
    """`address` is a whole URL, with no user, password or query."""
    other = {
        "otel.name": "HTTP",
        "http.request.method": "_OTHER",
        "http.request.method_original": method,
    }
    return {**(method_attributes(method) or other), "url.full": _redacted(address)}


def _redacted(address: str) -> str:
    """Spans show it without `values=True`, so whatever looks like a key goes."""
    scheme, _, host, *segments = address.split("/")
    keys = set(keys_in("/".join(["", *segments])))
    path = (REDACTED if segment and segment in keys else segment for segment in segments)
    return DEFAULT_POLICY.scrub("/".join([scheme, "", host, *path]))
