"""Which server a model calls, and which key may go there."""

import os
from typing import NamedTuple

import httpx
from pydantic import SecretStr

from msgflux.errors import ArgumentError, UsageError
from msgflux.http.internal import port_of
from msgflux.values.internal import Secret

OPENAI_HOST = "api.openai.com"


class Key(NamedTuple):
    """The key to send, which may be empty.

    Attributes:
        secret: Its text.
        withheld: Whether it is empty because the environment's key is for another server.
    """

    secret: Secret
    withheld: bool = False


def default_url() -> str:
    return os.environ.get("OPENAI_BASE_URL") or f"https://{OPENAI_HOST}/v1"


def key_for(base_url: str | None, given: str | SecretStr | None) -> Key:
    if given is None:
        given = os.environ.get("OPENAI_API_KEY", "")
        if given.strip() and base_url is not None and not owns_the_environments_key(base_url):
            return Key(Secret(""), withheld=True)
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
    return Key(Secret(given))


def owns_the_environments_key(base_url: str) -> bool:
    if (origin := _origin(base_url)) is None:
        return False
    scheme, host, port = origin
    is_openai = f".{host}".endswith(f".{OPENAI_HOST}")  # a region has a host below it
    return (is_openai and (scheme, port) == ("https", 443)) or origin == _origin(default_url())


def _origin(text: str) -> tuple[str, str, int] | None:
    try:
        url = httpx.URL(text)
        return url.scheme, url.host, port_of(url)
    except (httpx.InvalidURL, UnicodeError, TypeError):
        return None
