"""History that outlives a run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from msgflux.agents._typed import faults
from msgflux.errors import ConversationError, UsageError
from msgflux.models import Message

_VERSION = 1

# By id, and outside the instances, so that no copy, pickle or tape of one starts out in use.
_claims: dict[int, object] = {}


class Conversation(BaseModel):
    """The history of a chat. Pass it to an agent as `conversation=`.

    An agent adds a run's messages all at once, when it succeeds. Instructions are never added.

    Attributes:
        version: The version of the JSON form.
        messages: Oldest first. Between runs, you may edit or trim the list.
    """

    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    version: int = _VERSION
    messages: list[Message] = Field([], fail_fast=True)  # a fault takes a kilobyte to describe

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_versions(cls, data: Any) -> Any:
        version = data.get("version", _VERSION) if isinstance(data, dict) else _VERSION
        if type(version) is not int or version < 1:
            raise ValueError("its version must be a whole number from 1 up")
        if version > _VERSION:
            raise ValueError(
                f"it has version {version}, and this msgflux reads up to {_VERSION}; "
                "upgrade msgflux"
            )
        return data

    def to_json(self) -> str:
        """The conversation as one line of JSON."""
        messages = [one.model_dump(mode="json", exclude_defaults=True) for one in self.messages]
        return json.dumps({"version": _VERSION, "messages": messages})

    @classmethod
    def from_json(cls, data: str | bytes) -> Self:
        """Read what `to_json` wrote.

        Raises:
            ConversationError: If it is damaged, or of a newer version.
        """
        if not isinstance(data, str | bytes | bytearray):
            raise UsageError(f"from_json takes JSON as text or bytes, not {type(data).__name__}.")
        try:
            fields = json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else data)
            if isinstance(fields, dict) and "version" in fields:
                conversation = cls.model_validate(fields)
                if "messages" in fields:
                    return conversation
            fault = 'it is not an object with "version" and "messages", as to_json writes'
        except ValidationError as error:
            fault = faults(error)
        except (ValueError, RecursionError) as error:
            fault = f"it is not JSON ({error})"
        raise ConversationError(f"This conversation cannot be read: {fault}.")


@contextmanager
def claimed(conversation: Conversation) -> Iterator[None]:
    """Keep other runs off a conversation, on any thread."""
    if not isinstance(conversation, Conversation):
        raise UsageError(
            f"conversation= takes a Conversation, not {type(conversation).__name__}. "
            "Write Conversation(messages=...), or Conversation.from_json(...)."
        )
    claim = object()
    if _claims.setdefault(id(conversation), claim) is not claim:
        raise ConversationError(
            "Another run is using this conversation. Wait for it to end, or give this run a "
            "copy: conversation.model_copy(deep=True)."
        )
    try:
        yield
    finally:
        del _claims[id(conversation)]
