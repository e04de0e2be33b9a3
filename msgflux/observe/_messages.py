"""A chat's messages, redacted and shortened, in the JSON of OpenTelemetry's GenAI conventions.

Only the fields named here are read, so nothing that a provider added is shown.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgflux.observe._disclosure import Disclosure, as_json
from msgflux.values.internal import REDACTED

_ROOM = 32_000  # characters for all the messages; the part that passes this is the last
_LONGEST_PARSED = 1_000_000

_Part = dict[str, Any]


def input_messages(messages: object, show: Disclosure) -> str | None:
    """The first message, which often has the instructions, and as many of the latest as fit."""
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    elif _field(messages, "role") is not None:
        messages = [messages]
    # To read an iterator would spend it.
    if not (isinstance(messages, list | tuple) and messages and _field(messages[0], "role")):
        return None
    writer = _Writer(show)
    first, latest = writer.message(messages[0], _ROOM // 2), []
    left = len(messages) - 1
    while left and writer.written < _ROOM:
        latest.append(writer.message(messages[left], _ROOM))
        left -= 1
    gap = [{"role": "system", "parts": [_text(f"… {left:,} more messages")]}] if left else []
    return as_json([first, *gap, *reversed(latest)])


def output_messages(reply: object, show: Disclosure) -> str | None:
    if (message := _field(reply, "message")) is None or show.policy.hides("message"):
        return None
    reason = show.label(_field(reply, "finish_reason"))
    ending = {"finish_reason": "tool_call" if reason == "tool_calls" else reason}
    return as_json([_Writer(show).message(message, _ROOM) | ending])


class _Writer:
    """Takes `Message`s and dicts in the OpenAI format, which nothing has checked yet."""

    def __init__(self, show: Disclosure) -> None:
        self._show = show
        self.written = 0

    def message(self, message: object, limit: int) -> dict[str, Any]:
        """Its parts end when `written` reaches the limit."""
        role, parts = self._show.label(_field(message, "role")), []
        for part in self._parts(message):
            if self.written >= limit:
                parts.append(_text("…"))
                break
            parts.append(part)
            self.written += len(as_json(part))
        self.written += len(as_json({"role": role, "parts": []}))
        return {"role": role, "parts": parts}

    def _parts(self, message: object) -> Iterator[_Part]:
        content = self._redactable(message, "content")
        if _field(message, "role") == "tool":
            yield self._result(_field(message, "tool_call_id"), content)
        elif content:
            yield from map(self._content, _items(content))
        yield from map(self._request, _items(_field(message, "tool_calls") or ()))

    def _redactable(self, holder: object, name: str) -> object:
        """A field that a `Redactor` may name among its keys."""
        value = _field(holder, name)
        return REDACTED if value and self._show.policy.hides(name) else value

    def _content(self, part: object) -> _Part:
        match part:
            case str(text):
                return _text(self._show.value(text))
            case {"type": "text", "text": str(text)}:
                return _text(self._show.value(text, "text"))
            case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
                hidden = any(map(self._show.policy.hides, ("image_url", "url")))
                return self._image(REDACTED if hidden else url)
        return {"type": self._show.label(_field(part, "type"))}

    def _image(self, url: str) -> _Part:
        if url[:5].lower() == "data:":
            kind = self._show.label(url[5:100].partition(",")[0].partition(";")[0])
            return {"type": "blob", "modality": "image", "mime_type": kind, "content": ""}
        address = self._show.value(url.partition("?")[0])  # a query may grant access
        return {"type": "uri", "modality": "image", "uri": address}

    def _request(self, call: object) -> _Part:
        show, function = self._show, _field(call, "function") or call
        return {
            "type": "tool_call",
            "id": show.label(_field(call, "id")),
            "name": show.label(_field(function, "name")),
            "arguments": show.value(_parsed(self._redactable(function, "arguments"))),
        }

    def _result(self, id: object, content: object) -> _Part:
        if isinstance(content, list | tuple):
            response = self.message({"content": content}, _ROOM)["parts"]
        else:
            response = self._show.value(_parsed(content))
        return {"type": "tool_call_response", "id": self._show.label(id), "response": response}


def _text(content: str) -> _Part:
    return {"type": "text", "content": content}


def _field(holder: object, name: str) -> object:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _items(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _parsed(text: object) -> object:
    """A JSON object or array as data, so that its values are redacted by their keys."""
    if isinstance(text, str) and len(text) <= _LONGEST_PARSED:
        with suppress(ValueError, RecursionError):
            if isinstance(data := json.loads(text), dict | list):
                return data
    return text
