"""Metadata as text, which is how a search and feedback name a request."""

import re
from collections.abc import Mapping
from typing import Any

from msgflux.errors import UsageError
from msgflux.values.internal import VERBATIM, InertDecoder, encode
from msgflux.views.internal import as_text

Facts = dict[str, str]

_WHOLE_NUMBER = re.compile(r"-?\d+\.0")


def facts_of(metadata: Mapping[str, Any]) -> Facts:
    """So `7`, `7.0` and the `"7"` of a command line or a spreadsheet are one value."""
    if not isinstance(metadata, Mapping):
        raise UsageError(
            f'Name a request by its metadata, as in {{"request_id": "r1"}}, not by '
            f"{type(metadata).__name__}."
        )
    return {storable(str(key)): storable(_text(value)) for key, value in metadata.items()}


def storable(text: str) -> str:
    """SQLite takes no lone surrogate."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _text(value: object) -> str:
    if type(value) is not str:  # as it would come back from a tape's file
        value = as_text(InertDecoder()(encode(value, VERBATIM)))
    return value[:-2] if _WHOLE_NUMBER.fullmatch(value) else value
