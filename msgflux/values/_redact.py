"""The one policy on what must not be written down."""

import re
from collections.abc import Iterable

from msgflux.errors import ArgumentError, UsageError
from msgflux.values._credential_names import is_credential, normal
from msgflux.values._secrets import without, without_secrets

REDACTED = "[redacted]"

_FLAGS = ("null", "true", "false", "None", "True", "False")  # no secret, under any name
# Secret only in a query or a connection string.
_QUERY_KEYS = ("key", "pass", "pw", "sig", "signature", "xamzsignature", "xgoogsignature")

# Each starts at a fixed character or a word's start, so none backtracks over a long text.
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,256}:)[^\s/]{1,512}(?=@)")
_URL_KEYS = (
    re.compile(r"(://)[\w-]{20,512}+(?=@)"),
    re.compile(r"(/bot)\d++(?::|%3A)[\w-]{20,}"),
    re.compile(r"(/hooks\.slack\.com/(?:services|triggers|workflows/\w++)/\w++/\w++/)[\w-]+"),
    re.compile(r"([/.]discord(?:app)?\.com/api(?:/v\d++)?/webhooks/\d++/)[\w-]+"),
)
_HEADER = re.compile(
    r"(?i)\b((?:authorization|cookie): *+)"
    r"(?!(?:\[redacted\]|true|false|none|null)(?:[\r\n\"']|$))[^\r\n\"']+"
)
# HTTP libraries quote a header that they refuse, such as a key with a line break after it.
_REFUSED_HEADER = re.compile(r"""(header value:? b?)(?:'[^']*+'|"[^"]*+")""")
_BEARER = re.compile(r"\b(Bearer +)[\w.~+/=-]{8,}")
_KNOWN_KEY = re.compile(r"\bsk-[\w-]{20,}")
_NAME = re.compile(r"""(?<![\w-])[_-]{0,3}+([A-Za-z][\w-]{1,63}+)( ?= ?|\\?["'] *: *|: )""")
_QUOTES = ('\\"', '"', "'", 'b"', "b'")
_BYTES = r"""(?:b(?=["'][^\s,:)\]}]))?"""  # and not the value `b` at the end of a quoted text
_ESCAPED = r"""\\"(?:[^"\\]|\\\\\\"|\\[^"])*+"""  # a text in JSON that is itself in JSON
_VALUE = re.compile(
    rf"""{_ESCAPED}|{_BYTES}(?:"(?:[^"\\]|\\.)*+|'[^']*+)"""
    r"""|(?:[^\s&#,;"'<>(){}\[\]\\]++|\\\\|\\(?!"))++"""
)
_CONTAINER = re.compile(r"""[\[{]\s*+b?[\\"'\[{]""")  # that starts with text, or with another
_BRACKET = re.compile(rf"""{_ESCAPED}(?:\\")?|"(?:[^"\\]|\\.)*+"?|'[^']*+'?|[][{{}}]""")
# In a connection string only a semicolon ends a value, and not even that inside braces.
_SETTING = r"""(?>\{[^}"\r\n]{0,256}+(?:\}\}[^}"\r\n]{0,64}+){0,8}+\}|[^;"'\r\n]{1,256}(?<!\\))"""
_LATER_SETTING = re.compile(rf"""{_SETTING}(?=[;"'\r\n\\]|$)""")
_FIRST_SETTING = re.compile(rf"{_SETTING}(?=; ?[A-Za-z][\w ]{{0,32}}=)")


class Redactor:
    """Says what tapes, logs and spans must leave out. What you give adds to the defaults.

    By default these go: credential headers, such as `Authorization`, `Cookie` and `X-Shop-Key`;
    values under keys such as `password`, `api_key`, `jwt` and `GITHUB_TOKEN`; passwords and keys in
    URLs and connection strings; pydantic's secret types; and the keys given to built-in modules.
    A name that ends in `token` is secret, unless it is that of a cursor (`next_token`), a
    tokenizer's symbol (`eos_token`) or a measure (`cost_per_token`). In free text, this is best
    effort.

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

    keeps_secrets = False  # whether it stores what a `SecretStr` holds

    def __init__(self, keys: Iterable[str] = (), patterns: Iterable[re.Pattern[str]] = ()) -> None:
        self._added = frozenset(map(normal, keys))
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
        return is_credential(key) or normal(key) in self._added

    def without(self, text: str, secrets: Iterable[str]) -> str:
        """The text, with `[redacted]` in place of secrets that only the caller knows of."""
        return without(text, secrets)

    def scrub(self, text: str) -> str:
        """The text, with `[redacted]` in place of each secret in it."""
        text = without_secrets(text)
        if "://" in text:
            text = _URL_PASSWORD.sub(rf"\1{REDACTED}", text)
        if "://" in text or "/bot" in text:
            for url_key in _URL_KEYS:
                text = url_key.sub(rf"\1{REDACTED}", text)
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
            if not (self.hides(name[1]) or _is_query_key(name)) or name.start() < done:
                continue
            value = text[name.end() : _end_of_value(name)]
            if not value or value in _FLAGS:
                continue
            quote = next(filter(value.startswith, _QUOTES), "")
            mask = quote + REDACTED
            if not quote and '"' in name[2]:
                quote = name[2].partition(":")[0].strip()
                mask = quote + REDACTED + quote
            parts += [text[done : name.end()], mask]
            done = name.end() + len(value)
        return "".join([*parts, text[done:]])


def _before(name: re.Match[str]) -> str:
    return name.string[name.start() - 1 : name.start()]


def _is_query_key(name: re.Match[str]) -> bool:
    return "=" in name[2] and normal(name[1]) in _QUERY_KEYS and _before(name) in ("?", "&", ";")


def _end_of_value(name: re.Match[str]) -> int:
    if name[2][0] in " :" or not _CONTAINER.match(name.string, name.end()):
        return (_value_after(name) or name).end()
    depth = 0
    for token in _BRACKET.finditer(name.string, name.end()):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if not depth:
            return token.end()
    return len(name.string)


def _value_after(name: re.Match[str]) -> re.Match[str] | None:
    is_header_or_variable = "-" in name[1] or ("_" in name[1] and name[1].isupper())
    if name[2] == ": " and not is_header_or_variable:  # so it is prose or code
        return None
    if _before(name) in ("?", "&"):
        if name.string.startswith(('"', '\\"'), name.end()):  # the end of a quoted URL
            return None
    elif name[2] == "=" and not name.string.startswith(_QUOTES, name.end()):
        setting = _LATER_SETTING if _before(name) == ";" else _FIRST_SETTING
        if value := setting.match(name.string, name.end()):
            return value
    return _VALUE.match(name.string, name.end())


class _Verbatim(Policy):
    def hides(self, key: object) -> bool:
        return False

    def without(self, text: str, secrets: Iterable[str]) -> str:
        return text

    def scrub(self, text: str) -> str:
        return text


class _Whole(_Verbatim):
    keeps_secrets = True

    def without(self, text: str, secrets: Iterable[str]) -> str:
        return without(text, secrets)  # a module's own keys, which no run needs to get back


DEFAULT_POLICY = Policy()
WHOLE: Policy = _Whole()  # for a journal, which is the only copy of its values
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
