"""Keys given to built-in modules, so that redaction can find them wherever they turn up."""

import weakref
from collections.abc import Iterable
from typing import Any

_SHORTEST = 8  # a shorter key, such as a local server's "none", would match ordinary text

# The extension in which an httpx request lists the credentials that it carries.
REQUEST_SECRETS = "msgflux.secrets"

_living: dict[int, weakref.ref["Secret"]] = {}


class Secret:
    """Text that is never shown, and is redacted for as long as this object lives."""

    __slots__ = ("__weakref__", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) >= _SHORTEST:
            key, forget = id(self), _living.pop
            _living[key] = weakref.ref(self, lambda _: forget(key, None))

    def __repr__(self) -> str:
        return "[redacted]"

    def __reduce__(self) -> tuple[Any, ...]:
        return Secret, (self.text,)


def without_secrets(text: str) -> str:
    if not _living:
        return text
    return without(text, [secret.text for ref in list(_living.values()) if (secret := ref())])


def without(text: str, secrets: Iterable[str]) -> str:
    found = {secret for secret in secrets if len(secret) >= _SHORTEST and secret in text}
    for secret in sorted(found, key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    return text
