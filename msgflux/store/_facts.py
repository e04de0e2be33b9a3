"""Metadata as text, which is how a search and feedback name a request."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgflux.basics.internal import encodable
from msgflux.errors import ArgumentError, UsageError
from msgflux.values.internal import VERBATIM, InertDecoder, encode
from msgflux.views.internal import as_text

Facts = dict[str, str]

TAPE_ID = "tape_id"  # names any tape, also one that has no metadata
_WHOLE_NUMBER = re.compile(r"-?\d+\.0")


def facts_of(metadata: Mapping[str, Any]) -> Facts:
    """So `7`, `7.0` and the `"7"` of a command line or a spreadsheet are one value."""
    if not isinstance(metadata, Mapping):
        raise UsageError(
            f'Name a request by its metadata, as in {{"request_id": "r1"}}, not by '
            f"{type(metadata).__name__}."
        )
    return {encodable(str(key)): encodable(_text(value)) for key, value in metadata.items()}


def facts_of_tape(tape_id: str, metadata: Mapping[str, Any]) -> Facts:
    return facts_of({TAPE_ID: tape_id, **metadata})


def conditions_of(conditions: Iterable[str]) -> Facts:
    """From texts of the form `KEY=VALUE`."""
    facts: Facts = {}
    for condition in conditions:
        key, equals, value = condition.partition("=")
        if not equals:
            raise ArgumentError(f"A condition takes KEY=VALUE, such as request_id={condition}.")
        if facts.setdefault(key, value) != value:
            raise ArgumentError(f"The conditions have two values for {key}, and no tape has both.")
    return facts


def _text(value: object) -> str:
    if type(value) is not str:  # as it would come back from a tape's file
        value = as_text(InertDecoder()(encode(value, VERBATIM)))
    return value[:-2] if _WHOLE_NUMBER.fullmatch(value) else value
