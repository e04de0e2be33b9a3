"""Builds a reply from a chat completion, whole or in chunks."""

import json
import re
import secrets
from typing import Any

from msgflux.basics.internal import Json
from msgflux.models._errors import Malformed, Reported
from msgflux.models._messages import Message, Reply, ToolCall, Usage
from msgflux.models._wire import token_count, typed

_MESSAGE_FIELDS = {"role", "content", "tool_calls"}
_CALL_FIELDS = {"id", "index", "type", "function"}
_FUNCTION_FIELDS = {"name", "arguments"}
_TEXT_FIELDS = {"refusal", "reasoning", "reasoning_content", "thinking"}
_LONGEST_NAME = 1024
_JSON_MARK = re.compile(r'[{}"\\]')

# For each field, the values that it had in the chunks so far.
_Pieces = dict[str, list[Json]]


def _collect(pieces: _Pieces, fields: dict[str, Json], known: set[str]) -> None:
    for name, value in fields.items():
        if name not in known and value is not None and value != []:
            pieces.setdefault(name, []).append(value)


def _joined(pieces: _Pieces) -> dict[str, Json]:
    return {name: _join(name, values) for name, values in pieces.items()}


def _join(name: str, values: list[Any]) -> Json:
    """What a field that came in pieces would have been in a whole answer."""
    last: Json = values[-1]
    if len(values) == 1 or any(type(value) is not type(last) for value in values):
        return last
    if name not in _TEXT_FIELDS and all(value == last for value in values):
        return last  # a label, repeated in every chunk
    if isinstance(last, str):
        return "".join(values)
    if isinstance(last, list):
        return [item for value in values for item in value]
    if isinstance(last, dict):
        pieces: _Pieces = {}
        for value in values:
            _collect(pieces, value, set())
        return _joined(pieces)
    return last


class _ObjectEnd:
    """Finds where a JSON object that comes in pieces closes. It reads each piece once."""

    def __init__(self) -> None:
        self._pieces_read = self._depth = 0
        self._in_string = self._closed = False
        self._escaped = -1  # where the character after a backslash is, in the current piece

    def is_in(self, pieces: list[str]) -> bool:
        for piece in pieces[self._pieces_read :]:
            for mark in _JSON_MARK.finditer(piece):
                if mark.start() != self._escaped:
                    self._read(mark)
            self._escaped -= len(piece)
        self._pieces_read = len(pieces)
        return self._closed

    def _read(self, mark: re.Match[str]) -> None:
        if mark[0] == "\\":
            self._escaped = mark.end()
        elif mark[0] == '"':
            self._in_string = not self._in_string
        elif not self._in_string:
            self._depth += 1 if mark[0] == "{" else -1
            self._closed = self._depth == 0


class _ToolCallBuilder:
    """What has arrived of one tool call."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.name = ""
        self.arguments: list[str] = []
        self.extra: _Pieces = {}
        self._end = _ObjectEnd()

    def add(self, fragment: dict[str, Json], function: dict[str, Json]) -> None:
        name = typed(function.get("name"), str, "a tool's name")
        if name != self.name:  # some servers repeat it
            self.name += name
        if len(self.name) > _LONGEST_NAME:
            raise Malformed(f"a tool's name has over {_LONGEST_NAME:,} characters")
        if (arguments := function.get("arguments")) is not None:
            self.arguments.append(arguments if type(arguments) is str else json.dumps(arguments))
        _collect(self.extra, fragment, _CALL_FIELDS)
        if others := {key: function[key] for key in function.keys() - _FUNCTION_FIELDS}:
            self.extra.setdefault("function", []).append(others)

    def ends_before(self, function: dict[str, Json]) -> bool:
        """Whether this call is whole and `function` begins another, which no id or index says."""
        name = function.get("name")
        if not name or (name == self.name and not str(function.get("arguments") or "").strip()):
            return False
        return self._end.is_in(self.arguments)


class ReplyBuilder:
    """What has arrived of one reply."""

    def __init__(self) -> None:
        self.finish_reason = ""
        self.usage: Usage | None = None
        self.id: Json = None
        self.model: Json = None
        self._text: list[str] = []
        self._extra: _Pieces = {}
        self._calls: list[_ToolCallBuilder] = []
        self._by_id: dict[str, _ToolCallBuilder] = {}
        self._by_index: dict[int, _ToolCallBuilder] = {}

    def add(self, body: dict[str, Json], *, whole: bool = False) -> str:
        """Take in a chunk or a whole completion, and return its text."""
        self.id, self.model = body.get("id") or self.id, body.get("model") or self.model
        if usage := typed(body.get("usage"), dict, "usage"):
            self.usage = Usage(
                input_tokens=token_count(usage, "prompt_tokens"),
                output_tokens=token_count(usage, "completion_tokens"),
            )
        choices = typed(body.get("choices"), list, "choices")
        choice = typed(choices[0], dict, "a choice") if choices else {}
        message = choice.get("message" if whole else "delta")
        text = self._add_message(typed(message, dict, "the message"), whole)
        reason = typed(choice.get("finish_reason"), str, "the finish reason")
        if choice.get("error") or reason == "error":
            raise Reported(choice.get("error") or "it stopped with the finish reason 'error'")
        if whole and message is None and not reason:
            raise Malformed("it has no message")
        self.finish_reason = reason or self.finish_reason or ("stop" if whole else "")
        return text

    def _add_message(self, message: dict[str, Json], whole: bool) -> str:
        content = message.get("content")
        if isinstance(content, list):
            parts = [typed(part, dict, "a part of the content") for part in content]
            content = "".join(typed(part.get("text"), str, "a part's text") for part in parts)
        text = typed(content, str, "the content")
        if content is not None:
            self._text.append(text)
        for fragment in typed(message.get("tool_calls"), list, "tool_calls"):
            fragment = typed(fragment, dict, "a tool call")
            function = typed(fragment.get("function"), dict, "a tool call's function")
            self._call_for(fragment, function, whole).add(fragment, function)
        _collect(self._extra, message, _MESSAGE_FIELDS)
        return text

    def _call_for(
        self, fragment: dict[str, Json], function: dict[str, Json], whole: bool
    ) -> _ToolCallBuilder:
        """A new id starts a call. Otherwise the index chooses, or else the last goes on."""
        id, index = str(fragment.get("id") or ""), fragment.get("index")
        if isinstance(index, int):
            call = self._by_index.get(index)
        else:
            call = self._calls[-1] if self._calls else None
        if id and (call is None or call.id != id):
            call = self._by_id.get(id)
        if whole or call is None or call.ends_before(function):
            call = self._by_id[id] = _ToolCallBuilder(id)
            self._calls.append(call)
        if isinstance(index, int):
            self._by_index[index] = call
        return call

    def partial(self) -> Reply | None:
        return self.reply("error") if any(self._text) or self._calls or self._extra else None

    def reply(self, reason: str) -> Reply:
        if self._calls and reason == "stop":
            reason = "tool_calls"
        no_arguments = "" if reason in ("length", "error") else "{}"  # cut off, or none needed
        calls: dict[str, ToolCall] = {}
        for call in self._calls:
            id = call.id if call.id and call.id not in calls else f"call_{secrets.token_hex(12)}"
            arguments = "".join(call.arguments) or no_arguments
            calls[id] = ToolCall(
                id=id, name=call.name, arguments=arguments, extra=_joined(call.extra)
            )
        text = "".join(self._text)
        message = Message(
            role="assistant",
            content=text if text or not calls else None,
            tool_calls=tuple(calls.values()),
            extra=_joined(self._extra),
        )
        return Reply(message=message, usage=self.usage or Usage(), finish_reason=reason)
