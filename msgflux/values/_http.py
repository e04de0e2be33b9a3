"""Responses, requests, headers and URLs of httpx and httpx2, in and out of snapshots."""

import contextlib
import datetime as dt
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self
from urllib.parse import quote

from msgflux.basics.internal import Json
from msgflux.values._classes import loaded
from msgflux.values._reader import Reader, Tagged
from msgflux.values._redact import REDACTED
from msgflux.values._secrets import REQUEST_SECRETS
from msgflux.values._writer import Writer

_CLASSES = {"response": "Response", "request": "Request", "headers": "Headers", "url": "URL"}
_EXTENSIONS = ("reason_phrase", "http_version")


def encode_http(writer: Writer, value: Any, kind: type) -> Json:
    """`None` for a value of any other kind."""
    for library in ("httpx", "httpx2"):
        for tag, name in _CLASSES.items():
            if issubclass(kind, loaded(library, name)):
                return _encode(writer, value, tag, library)
    return None


def _encode(writer: Writer, value: Any, tag: str, library: str) -> Json:
    data: dict[str, Json] = {"$": tag} if library == "httpx" else {"$": tag, "library": library}
    if tag == "url":
        return {**data, "value": writer.text(str(value))}
    if tag == "headers":
        return {**data, "items": _headers(writer, value, library)}
    if tag == "request":
        url = writer.policy.without(str(value.url), _secrets_of(value))
        stored = _marked(writer.text(url), url != str(value.url))
        return {**data, "method": value.method, "url": stored}
    try:
        # Each redirect lists those before it, so only the last response's list is stored.
        *earlier, last = (data | _response(writer, r, library) for r in (*value.history, value))
    except loaded(library, "ResponseNotRead"):
        return writer.missing(value, "its body had not been read")
    return {**last, "history": [*earlier]} if earlier else last


def _response(writer: Writer, response: Any, library: str) -> dict[str, Json]:
    request = None
    with contextlib.suppress(RuntimeError):  # one that was made by hand may have none
        request = response.request
    secrets = _secrets_of(request)
    data: dict[str, Json] = {
        "status": response.status_code,
        "headers": _headers(writer, response.headers, library, secrets),
        "content": _content(writer, response.content, secrets),
        "request": writer.value(request),
    }
    with contextlib.suppress(RuntimeError):
        data["elapsed"] = response.elapsed.total_seconds()
    if response.encoding != (response.charset_encoding or "utf-8"):  # the caller chose it
        data["encoding"] = response.encoding
    for name in _EXTENSIONS:
        if type(text := response.extensions.get(name)) is bytes:
            data[name] = _scrubbed(writer, text.decode("latin-1"), secrets)
    return data


def _secrets_of(request: Any) -> Sequence[str]:
    """What the request was sent with. A server may repeat it, and its module may be gone."""
    return () if request is None else request.extensions.get(REQUEST_SECRETS, ())


def _scrubbed(writer: Writer, text: str, secrets: Sequence[str]) -> str:
    return writer.policy.scrub(writer.policy.without(text, secrets))


def _content(writer: Writer, content: bytes, secrets: Sequence[str]) -> Json:
    if not secrets:
        return writer.binary(content)
    clean = writer.policy.without(content.decode("latin-1"), secrets).encode("latin-1")
    return _marked(writer.binary(clean), clean != content)


def _marked(stored: Json, redacted: bool) -> Json:
    is_marked = isinstance(stored, dict) and stored.get("$") == "redacted"
    return {"$": "redacted", "value": stored} if redacted and not is_marked else stored


def _headers(writer: Writer, headers: object, library: str, secrets: Sequence[str] = ()) -> Json:
    # Past our own overrides, since recording a placeholder is not reading it.
    raw = loaded(library, "Headers").raw.fget(headers)
    pairs = [(_text(name).lower(), _text(value)) for name, value in raw]
    return [
        [name, REDACTED if writer.policy.hides(name) else _scrubbed(writer, text, secrets)]
        for name, text in pairs
    ]


def _text(data: bytes) -> str:
    try:
        return bytes.decode(data)
    except UnicodeError:
        return bytes.decode(data, "latin-1")


def decode_http(reader: Reader, data: Tagged) -> object:
    tag, library = data["$"], _library(reader, data)
    if tag == "url":
        return library.URL(_url(reader.value(data["value"])))
    if tag == "headers":
        return _new_headers(library, data["items"], reader.report_redacted_read)
    if tag == "request":
        return library.Request(data["method"], _url(reader.value(data["url"])))
    # The body is stored decoded, so its headers must not be there to ask for that again.
    response = library.Response(
        int(data["status"]),
        content=reader.value(data["content"]),
        request=reader.value(data["request"]),
        history=reader.value(data.get("history")),
        extensions={k: data[k].encode("latin-1") for k in _EXTENSIONS if k in data},
    )
    response.headers = _new_headers(library, data["headers"], reader.report_redacted_read)
    if "encoding" in data:
        response.encoding = data["encoding"]
    if "elapsed" in data:
        response.elapsed = dt.timedelta(seconds=data["elapsed"])
    return response


def _url(text: str) -> str:
    return text.replace(f":{REDACTED}@", f":{quote(REDACTED)}@")  # a password has no brackets


def _library(reader: Reader, data: Tagged) -> Any:
    if data.get("library") == "httpx2":
        if "httpx2" in sys.modules:
            return sys.modules["httpx2"]
        reader.on_unknown(f"httpx2:{_CLASSES[data['$']]}")
    import httpx  # late, so that importing msgflux does not load it

    return httpx


def _new_headers(library: Any, items: list[list[str]], on_read: Callable[[], None]) -> object:
    pairs = [(k, _Placeholder(text, on_read) if REDACTED in text else text) for k, text in items]
    watched = any(isinstance(value, _Placeholder) for _, value in pairs)
    return (_watched(library.Headers) if watched else library.Headers)(pairs, encoding="utf-8")


class _Placeholder(bytes):
    """A redacted header value that reports its use, also from a copy of the headers.

    Headers hold bytes, and decode only the values that are asked for.
    """

    on_read: Callable[[], None]

    def __new__(cls, text: str, on_read: Callable[[], None]) -> Self:
        self = super().__new__(cls, text.encode())
        self.on_read = on_read
        return self

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        self.on_read()
        return super().decode(encoding, errors)

    def __bytes__(self) -> bytes:
        self.on_read()
        return self[:]

    def __reduce__(self) -> tuple[object, ...]:
        return bytes, (bytes(self),)  # a read, since no use in another process would be seen

    def __deepcopy__(self, memo: object) -> Self:
        return self


@functools.cache
def _watched(base: Any) -> type:
    """`raw` is the one way to read a value that does not decode it."""

    def raw(self: object) -> object:
        pairs = base.raw.fget(self)
        return [(name, bytes(value)) for name, value in pairs]

    def reduce(self: object) -> tuple[object, ...]:
        return base, (base.raw.fget(self), "utf-8")

    return type(base.__name__, (base,), {"raw": property(raw), "__reduce__": reduce})
