"""The one policy on what must not be written down."""

import functools
import re
from collections.abc import Iterable

from msgflux.errors import ArgumentError, UsageError
from msgflux.values._secrets import without_secrets

REDACTED = "[redacted]"

# A key is secret if it ends with one of these, ignoring case and punctuation.
_ENDINGS = (
    *("authorization", "cookie", "cookies", "password", "passwd", "passphrase", "secret"),
    *("credentials", "apikey", "secretkey", "accesskey", "privatekey", "subscriptionkey"),
    *("accesstoken", "refreshtoken", "idtoken", "authtoken", "apitoken", "sessiontoken"),
    *("securitytoken", "bearertoken", "privatetoken"),
)
_WHOLE_KEYS = ("token", "auth")  # as endings they would take page_token and oauth too
_FLAGS = ("null", "true", "false", "None", "True", "False")  # no secret, under any name
_QUERY_KEYS = ("key", "sig", "signature", "xamzsignature", "xamzcredential")

# Each starts at a fixed character or a word's start, so none backtracks over a long text.
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}:)[^\s/]{1,512}(?=@)")
_HEADER = re.compile(
    r"(?i)\b((?:authorization|cookie): *+)"
    r"(?!(?:\[redacted\]|true|false|none|null)(?:[\r\n\"']|$))[^\r\n\"']+"
)
# HTTP libraries quote a header that they refuse, such as a key with a line break after it.
_REFUSED_HEADER = re.compile(r"""(header value:? b?)(?:'[^']*+'|"[^"]*+")""")
_BEARER = re.compile(r"\b(Bearer +)[\w.~+/=-]{8,}")
_KNOWN_KEY = re.compile(r"\bsk-[\w-]{20,}")
_NAME = re.compile(r"""(?<![\w-])([A-Za-z][\w-]{1,63}+)( ?= ?|\\?["'] *: *)""")
_VALUE = re.compile(
    r"""\\"(?:[^"\\]|\\\\\\"|\\[^"])*+|"(?:[^"\\]|\\.)*+|'[^']*+|[^\s&#,;"'<>(){}\[\]]++"""
)
_NOT_ALPHANUMERIC = re.compile(r"[\W_]")


@functools.lru_cache(maxsize=4096)
def _normal(key: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", key).lower()


class Redactor:
    """Says what tapes, logs and spans must leave out. What you give adds to the defaults.

    By default these go: authorization and cookie headers; values under keys such as `password`,
    `api_key` and `token`; passwords and keys in URLs; pydantic's secret types; and the keys given
    to built-in modules. In free text, this is best effort.

    Args:
        keys: Names of dict keys, fields, arguments, headers and query parameters whose values
            go. Case and punctuation are ignored.
        patterns: Regular expressions. Whatever they match in any text goes.
    """

    def __init__(
        self, *, keys: Iterable[str] = (), patterns: Iterable[str | re.Pattern[str]] = ()
    ) -> None:
        if isinstance(keys, str) or isinstance(patterns, str | re.Pattern):
            raise UsageError('keys= and patterns= take lists: Redactor(keys=["ssn"]).')
        keys, patterns = list(keys), list(patterns)
        for one in (*keys, *(p.pattern if isinstance(p, re.Pattern) else p for p in patterns)):
            if not isinstance(one, str):
                raise UsageError(f"A key or a pattern is text, not {type(one).__name__}.")
        try:
            self._policy = Policy(keys, map(re.compile, patterns))
        except re.error as error:
            raise ArgumentError(f"{error.pattern!r} is no regular expression: {error}.") from None


class Policy:
    """Applies a `Redactor`'s rules."""

    def __init__(self, keys: Iterable[str] = (), patterns: Iterable[re.Pattern[str]] = ()) -> None:
        self._added = frozenset(map(_normal, keys))
        self._keys = self._added.union(_WHOLE_KEYS)
        self._patterns = tuple(patterns)

    @property
    def keys(self) -> frozenset[str]:
        """The names that the user added, in lower case and without punctuation."""
        return self._added

    @property
    def has_patterns(self) -> bool:
        return bool(self._patterns)

    def with_keys(self, keys: Iterable[str]) -> "Policy":
        return Policy([*self._added, *keys], self._patterns)

    def hides(self, key: object) -> bool:
        """Whether a value under this name is secret."""
        if isinstance(key, bytes):
            key = key.decode("latin-1")
        if not isinstance(key, str) or len(key) > 128:
            return False
        name = _normal(key)
        return name in self._keys or name.endswith(_ENDINGS)

    def scrub(self, text: str) -> str:
        """The text, with `[redacted]` in place of each secret in it."""
        text = without_secrets(text)
        if "://" in text:
            text = _URL_PASSWORD.sub(rf"\1{REDACTED}", text)
        if "Bearer" in text:
            text = _BEARER.sub(rf"\1{REDACTED}", text)
        if "header value" in text:
            text = _REFUSED_HEADER.sub(rf"\1'{REDACTED}'", text)
        if "sk-" in text:
            text = _KNOWN_KEY.sub(REDACTED, text)
        if "=" in text or ":" in text:
            text = self._scrub_pairs(_HEADER.sub(rf"\1{REDACTED}", text))
        for pattern in self._patterns:
            text = pattern.sub(lambda match: match[0] and REDACTED, text)
        return text

    def _scrub_pairs(self, text: str) -> str:
        """Remove the values from `key=value` and `"key": "value"`, and leave JSON valid."""
        parts, done = [], 0
        for name in _NAME.finditer(text):
            in_query = text[name.start() - 1 : name.start()] in ("?", "&")
            secret = self.hides(name[1]) or (in_query and _normal(name[1]) in _QUERY_KEYS)
            if not secret or name.start() < done or not (value := _VALUE.match(text, name.end())):
                continue
            if value[0] in _FLAGS:
                continue
            quote = next((q for q in ('\\"', '"', "'") if value[0].startswith(q)), "")
            mask = quote + REDACTED
            if not quote and '"' in name[2]:
                quote = name[2].partition(":")[0].strip()
                mask = quote + REDACTED + quote
            parts += [text[done : value.start()], mask]
            done = value.end()
        return "".join([*parts, text[done:]])


class _Verbatim(Policy):
    def hides(self, key: object) -> bool:
        return False

    def scrub(self, text: str) -> str:
        return text


DEFAULT_POLICY = Policy()
VERBATIM: Policy = _Verbatim()  # for values that are needed as they were, and are never shown


def policy_of(redact: object) -> Policy:
    if redact is not None and not isinstance(redact, Redactor):
        raise UsageError(f"redact= takes an mf.Redactor or None, not {type(redact).__name__}.")
    return DEFAULT_POLICY if redact is None else redact._policy


def fits_text(recorded: str, actual: str) -> bool:
    """Whether a text with `[redacted]` in it could have been made from `actual`."""
    first, *middle, last = recorded.split(REDACTED)
    at = len(first)
    for part in middle:
        at = actual.find(part, at)
        if at < 0:
            return False
        at += len(part)
    return actual.startswith(first) and actual.endswith(last) and at <= len(actual) - len(last)
