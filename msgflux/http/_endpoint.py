"""Where requests go and what each one carries, with the credentials held as secrets."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, Protocol
from urllib.parse import unquote_plus

import httpx

from msgflux.errors import ArgumentError, UsageError
from msgflux.http._path_keys import keys_in
from msgflux.runtime.internal import trace_headers
from msgflux.values.internal import DEFAULT_POLICY, REQUEST_SECRETS, Secret, without_secrets


class _SecretStr(Protocol):
    """pydantic's class of that name, which is slow to import."""

    def get_secret_value(self) -> str: ...


Headers = Mapping[str, str | _SecretStr | Secret]
# By lower-case name: the name as it was given, and the value.
_CheckedHeaders = dict[str, tuple[str, str | Secret]]

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
_ABSOLUTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_CREDENTIAL = re.compile(r"(?i)auth|key|token|secret|session|sig(nature)?$")
_DEFAULTS: _CheckedHeaders = {
    "accept": ("Accept", "*/*"),
    "accept-encoding": ("Accept-Encoding", "gzip, deflate"),  # those that inflate within a bound
    "user-agent": ("User-Agent", f"python-httpx/{httpx.__version__}"),
}


class Endpoint:
    """One origin, a path below it, and the headers and query that go with every request."""

    def __init__(self, base_url: str | httpx.URL, headers: Headers | None) -> None:
        url = _parse(_url_text("base_url", base_url), "base_url")
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
            raise ArgumentError(
                'base_url needs http:// or https:// and a host, as in "https://example.com/v1".'
            )
        self.url = url.copy_with(userinfo=b"", query=None, fragment=None)
        self.host = url.host
        self.port = port_of(url)
        self._base = str(self.url)
        # While a `Secret` lives, its text is redacted everywhere.
        self._secrets = [Secret(url.password or url.username)] if url.userinfo else []
        self._secrets += map(Secret, set(keys_in(self.url.raw_path.decode())))
        self._query = [
            self._query_pair(*pair.partition("=")) for pair in _pairs(url.query.decode())
        ]
        self._headers = {**_DEFAULTS, **_basic_auth(url)}
        self._headers.update(_checked(headers))
        for key, (name, value) in self._headers.items():
            if isinstance(value, Secret) or _is_credential(name):
                self._headers[key] = name, Secret(_plain_text(value))
                self._secrets += map(Secret, _secret_parts(key, _plain_text(value)))

    def _query_pair(self, name: str, equals: str, value: str) -> tuple[str, str | Secret]:
        if not _is_credential(name):
            return name + equals, value
        self._secrets += map(Secret, {value, unquote_plus(value)})
        return name + equals, Secret(value)

    def __str__(self) -> str:
        return without_secrets(self._base)

    def sends_header(self, name: str) -> bool:
        return name.lower() in self._headers

    def address(self, url: str | httpx.URL) -> str:
        """Where a request for this goes, without any user, password or query."""
        path = _url_text("The URL", url).partition("#")[0].partition("?")[0]
        if _ABSOLUTE.match(path):
            return str(self._same_origin(_parse(path, "The URL")).copy_with(userinfo=b""))
        return f"{self._base.rstrip('/')}/{path.lstrip('/')}" if path else self._base

    def request(
        self,
        method: str,
        url: str | httpx.URL,
        *,
        params: Any = None,
        headers: Headers | None = None,
        **body: Any,
    ) -> httpx.Request:
        if not isinstance(method, str) or not _TOKEN.fullmatch(method):
            raise ArgumentError('The method comes first, then the path: api("GET", "/search").')
        path, _, query = _url_text("The URL", url).partition("#")[0].partition("?")
        merged = {**self._headers, **_checked(trace_headers())}
        if _ABSOLUTE.match(path):
            merged.update(_basic_auth(_parse(path, "The URL")))
        path = self.address(path)
        merged.update(own := _checked(headers))
        try:
            if query := self._merge_query(query, params):
                path = f"{path}?{query}"
            pairs = [(name, _plain_text(value)) for name, value in merged.values()]
            request = httpx.Request(method, _parse(path, "The URL"), headers=pairs, **body)
        except ArgumentError:
            raise
        except (TypeError, ValueError, AttributeError) as error:
            kind = ArgumentError if isinstance(error, ValueError) else UsageError
            raise kind(f"The request's params or body cannot be encoded: {error}") from None
        if not isinstance(request.stream, httpx.AsyncByteStream):
            raise UsageError(
                "content= takes bytes, text or an async iterable. Read the data first."
            )
        request.extensions[REQUEST_SECRETS] = [*map(_plain_text, self._secrets), *_secrets_in(own)]
        return request

    def _merge_query(self, query: str, params: Any) -> str:
        """The base's query, the URL's and `params`. A later one replaces a name of an earlier."""
        given = "" if params is None else str(httpx.QueryParams(params))
        pairs = [name + _plain_text(value) for name, value in self._query]
        for later in (_pairs(query), _pairs(given)):
            names = set(map(_name, later))
            pairs = [pair for pair in pairs if _name(pair) not in names] + later
        return "&".join(pairs)

    def _same_origin(self, url: httpx.URL) -> httpx.URL:
        if _origin(url) != _origin(self.url):
            raise ArgumentError(
                f"{url.scheme}://{url.netloc.decode()} is not the origin of {self}, whose "
                "credentials must not go elsewhere. Make another HTTP for it."
            )
        return url


def _url_text(what: str, url: object) -> str:
    if not isinstance(url, str | httpx.URL):
        raise UsageError(f"{what} must be a string or an httpx.URL, not {type(url).__name__}.")
    return str(url)


def _parse(url: str, what: str) -> httpx.URL:
    try:
        return httpx.URL(url)
    except (httpx.InvalidURL, UnicodeError):  # their text may quote a password
        raise ArgumentError(
            f"{what} is not valid. Check its host, port and length, and percent-encode any "
            "special characters."
        ) from None


def port_of(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _origin(url: httpx.URL) -> tuple[str, bytes, int]:
    return url.scheme, url.raw_host, port_of(url)


def _pairs(query: str) -> list[str]:
    return query.split("&") if query else []


def _name(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0])


def _plain_text(value: str | Secret) -> str:
    return value.text if isinstance(value, Secret) else value


def _is_credential(name: str) -> bool:
    return DEFAULT_POLICY.hides(name) or _CREDENTIAL.search(name) is not None


def _secrets_in(headers: _CheckedHeaders) -> Iterator[str]:
    """Those of one call. Were each a `Secret`, every response kept would slow all redaction."""
    for key, (name, value) in headers.items():
        if isinstance(value, Secret) or DEFAULT_POLICY.hides(name):
            yield from _secret_parts(key, _plain_text(value))


def _secret_parts(name: str, value: str) -> list[str]:
    """What a server might repeat: all of it, a cookie's value, or what follows `Bearer`."""
    if name == "cookie":
        return [value, *(cookie.partition("=")[2].strip() for cookie in value.split(";"))]
    return [value, *value.split(None, 1)[1:]]


def _basic_auth(url: httpx.URL) -> _CheckedHeaders:
    if not url.userinfo:
        return {}
    token = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    return {"authorization": ("Authorization", f"Basic {token}")}


def _checked(headers: Headers | None) -> _CheckedHeaders:
    """Refuses bad headers here, because httpx's own error would quote the value."""
    checked: _CheckedHeaders = {}
    if headers is None:
        return checked
    if not isinstance(headers, Mapping):
        raise UsageError(f"headers= takes a dict, not {type(headers).__name__}.")
    for name, value in headers.items():
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ArgumentError("A header's name must be a string, without spaces or colons.")
        if hasattr(value, "get_secret_value"):
            value = Secret(value.get_secret_value())
        if not isinstance(value, str | Secret):
            raise UsageError(f"The header {name} must be a string, not {type(value).__name__}.")
        text = _plain_text(value)
        if not _HEADER_VALUE.fullmatch(text) or text != text.strip():
            raise ArgumentError(
                f"The header {name} has a line break, a space at one end, or a character that is "
                "not ASCII. If it holds a key, check that the key is set, and strip() it."
            )
        checked[name.lower()] = name, value
    return checked
