"""What a log record or a span may say about a call: redacted, short, and plain JSON data."""

import itertools
import json
import re
from collections.abc import Container, Mapping
from typing import Any

from msgflux.basics.internal import flag, printable
from msgflux.nn.internal import argument_names
from msgflux.records import ErrorSummary
from msgflux.records.internal import summarise
from msgflux.runtime import Call
from msgflux.values import Redactor
from msgflux.values.internal import REDACTED, excerpt, policy_of, readable, text_excerpt

_LABEL = 200
_VALUE = 4_000
_FACTS = 48  # twice this, and our own, stay within the 128 attributes that a span holds
# As `order-lines`, `getUser`, `oauth2`, `v1beta1` and `17`, but no address, text or long number.
_ROUTE = re.compile(
    r"[_.]?[a-z][A-Za-z]*[0-9]?(?:[-_:][A-Za-z]+){0,2}|v[0-9][a-z0-9.]{0,8}|[0-9]{0,5}"
)

as_json = json.JSONEncoder(ensure_ascii=False).encode


class Disclosure:
    """The options that all the observers share."""

    def __init__(self, values: bool, error_messages: bool, redact: Redactor | None) -> None:
        self.values = flag("values", values)
        self.messages = flag("error_messages", error_messages) or values
        self.policy = policy_of(redact)

    def label(self, text: object) -> str:
        """A name or a key, on one line."""
        return printable(text_excerpt(str(text), self.policy, _LABEL))

    def value(self, value: Any, key: object = None) -> Any:
        """JSON data. What is too long becomes text, which ends early."""
        data = readable(excerpt(value, self.policy, _VALUE, key))
        if isinstance(data, list | dict) and len(text := as_json(data)) > _VALUE:
            return f"{text[:_VALUE]}…"
        return data

    def facts(self, facts: Mapping[str, Any], skip: Container[str] = ()) -> dict[str, Any]:
        """Attributes, metadata or arguments, each redacted by its name."""
        first = [pair for pair in itertools.islice(facts.items(), _FACTS) if pair[0] not in skip]
        shown = {self.label(key) or "_": self.value(value, key) for key, value in first}
        if len(facts) > _FACTS:
            shown["…"] = f"{len(facts) - _FACTS:,} more"
        return shown

    def arguments(self, call: Call) -> dict[str, Any]:
        return self.facts(named_arguments(call))

    def error(self, call: Call) -> ErrorSummary | None:
        if call.error is None or call.status != "error":
            return None
        kind, message, frames = summarise(call.error, self.policy if self.messages else None)
        return ErrorSummary(
            printable(kind), message and printable(message), tuple(map(printable, frames))
        )


def route_of(url: str) -> str:
    """A request's path is made from its arguments, so keep only what reads as a route."""
    origin, path = re.findall(r"(?s)(\w+://[^/?#]*|)(.*)", url)[0]
    route = (part if _ROUTE.fullmatch(part) else REDACTED for part in path.split("/"))
    return f"{origin}{'/'.join(route)}"


def named_arguments(call: Call) -> dict[str, Any]:
    return dict(zip(argument_names(call.module), call.args, strict=False)) | call.kwargs
