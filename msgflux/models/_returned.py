"""Which of its own fields a server takes back, and in what form.

An answer has fields that a request has not, such as citations, and strict servers refuse those.
"""

import re
from typing import Any

from msgflux.basics.internal import Json
from msgflux.models._messages import Message

PARTS = "content_parts"  # the key in `extra` of those parts of the content that are not text

_REASONING = re.compile(r"reasoning|thinking|thought|signature|encrypted")
_TAKEN_BACK = {
    *("extra_content", "provider_specific_fields"),  # where Gemini and LiteLLM put signatures
    *("refusal", "name", "prefix", "cache_control"),
}


def is_reasoning(name: object) -> bool:
    """Whether a field or a part of this name holds reasoning, or the seal on it."""
    return isinstance(name, str) and _REASONING.search(name) is not None


def as_returned(message: Message) -> Message:
    """A server's message, as it goes back to that server."""
    extra = {
        name: value
        for name, value in message.extra.items()
        if is_reasoning(name) or (name in _TAKEN_BACK and not _is_blank(value))
    }
    if isinstance(audio := message.extra.get("audio"), dict) and audio.get("id"):
        extra["audio"] = {"id": audio["id"]}
    calls = tuple(
        call.model_copy(update={"extra": _without_blanks(call.extra)})
        for call in message.tool_calls
    )
    change = {"content": _content(message), "tool_calls": calls, "extra": extra}
    return message.model_copy(update=change)


def _content(message: Message) -> str | list[dict[str, Any]] | None:
    """Reasoning that came as parts of the content goes back there, before the text."""
    thoughts = [part for part in message.extra.get(PARTS, ()) if is_reasoning(part.get("type"))]
    if not thoughts:
        return message.content
    if isinstance(message.content, list):
        return thoughts + message.content
    return [*thoughts, {"type": "text", "text": message.content}] if message.content else thoughts


def _without_blanks(fields: dict[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if not _is_blank(value)}


def _is_blank(value: Json) -> bool:
    """Some servers fill in every field that the API has, with empty values."""
    return not any(value.values()) if isinstance(value, dict) else value == ""
