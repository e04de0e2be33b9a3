"""Builds a reply from a chat completion, whole or in chunks."""

import json
import re
import secrets

from msgflux.basics.internal import Json
from msgflux.models._errors import Malformed, Reported
from msgflux.models._finish import finish_reason
from msgflux.models._messages import Message, Reply, ToolCall, Usage
from msgflux.models._pieces import Pieces, collect, joined
from msgflux.models._returned import PARTS, is_reasoning
from msgflux.models._tokens import read_usage
from msgflux.models._wire import typed

_MESSAGE_FIELDS = {"role", "content", "tool_calls", PARTS}
_CALL_FIELDS = {"id", "index", "type", "function"}
_FUNCTION_FIELDS = {"name", "arguments"}
_LONGEST_NAME = 1024
_JSON_MARK = re.compile(r'[{}"\\]')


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
        self.extra: Pieces = {}
        self._end = _ObjectEnd()

    def add(self, fragment: dict[str, Json], function: dict[str, Json]) -> None:
        name = typed(function.get("name"), str, "a tool's name")
        if name != self.name:  # some servers repeat it
            self.name += name
        if len(self.name) > _LONGEST_NAME:
            raise Malformed(f"a tool's name has over {_LONGEST_NAME:,} characters")
        if (arguments := function.get("arguments")) is not None:
            self.arguments.append(arguments if type(arguments) is str else json.dumps(arguments))
        collect(self.extra, fragment, _CALL_FIELDS)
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
        self._extra: Pieces = {}
        self._calls: list[_ToolCallBuilder] = []
        self._by_id: dict[str, _ToolCallBuilder] = {}
        self._by_index: dict[int, _ToolCallBuilder] = {}

    def add(self, body: dict[str, Json], *, whole: bool = False) -> str:
        """Take in a chunk or a whole completion, and return its text."""
        self.id, self.model = body.get("id") or self.id, body.get("model") or self.model
        self.usage = read_usage(body) or self.usage
        choices = typed(body.get("choices"), list, "choices")
        choice = typed(choices[0], dict, "a choice") if choices else {}
        message = choice.get("message" if whole else "delta")
        text = self._add_message(typed(message, dict, "the message"), whole)
        if choice.get("error"):
            raise Reported(choice["error"])
        reason = finish_reason(typed(choice.get("finish_reason"), str, "the finish reason"))
        if whole and message is None and not reason:
            raise Malformed("it has no message")
        self.finish_reason = reason or self.finish_reason or ("stop" if whole else "")
        return text

    def end(self) -> None:
        """The server says that its stream is complete. Some give no finish reason before that."""
        if not self.finish_reason and (self._text or self._calls or self._extra):
            self.finish_reason = "stop"

    def _add_message(self, message: dict[str, Json], whole: bool) -> str:
        content = message.get("content")
        if isinstance(content, list):
            content = self._add_parts(content)
        text = typed(content, str, "the content")
        if content is not None:
            self._text.append(text)
        for fragment in typed(message.get("tool_calls"), list, "tool_calls"):
            fragment = typed(fragment, dict, "a tool call")
            function = typed(fragment.get("function"), dict, "a tool call's function")
            self._call_for(fragment, function, whole).add(fragment, function)
        collect(self._extra, message, _MESSAGE_FIELDS)
        return text

    def _add_parts(self, parts: list[Json]) -> str:
        """Keep the parts that are not the answer's text, and return that text."""
        texts: list[str] = []
        others: list[Json] = []
        for one in parts:
            part = typed(one, dict, "a part of the content")
            if "text" in part and not is_reasoning(part.get("type")):
                texts.append(typed(part["text"], str, "a part's text"))
            elif part:
                others.append(part)
        collect(self._extra, {PARTS: others}, set())
        return "".join(texts)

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
                id=id, name=call.name, arguments=arguments, extra=joined(call.extra)
            )
        text = "".join(self._text)
        message = Message(
            role="assistant",
            content=text if text or not calls else None,
            tool_calls=tuple(calls.values()),
            extra=joined(self._extra),
        )
        return Reply(message=message, usage=self.usage or Usage(), finish_reason=reason)
