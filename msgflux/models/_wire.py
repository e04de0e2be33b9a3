"""The JSON of the OpenAI API: messages, tools and schemas going out, and answers coming in."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from msgflux.basics.internal import Json
from msgflux.errors import ArgumentError, UsageError
from msgflux.models._errors import Malformed, Reported, TooLarge
from msgflux.models._messages import Message, ToolCall, ToolSpec
from msgflux.models._returned import as_returned
from msgflux.models._sources import SOURCE, for_source
from msgflux.models._strict import strict_schema

T = TypeVar("T")

Messages = str | Message | Iterable[Message | Mapping[str, Any]]

_MOST_VALUES = 10_000_000
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def encode(body: Mapping[str, object]) -> bytes:
    try:
        return _encode(body).encode()
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"The request cannot be written as JSON ({error}). Use only plain values in "
            "messages, schemas and extra_body."
        ) from None


def decode(data: bytes) -> dict[str, Json]:
    """An answer or one event of it, unless it is an error."""
    # Parsing cannot be interrupted, and its cost follows the values more than the bytes.
    if len(data) > _MOST_VALUES and sum(map(data.count, b",[{")) > _MOST_VALUES:
        raise TooLarge(f"JSON with over {_MOST_VALUES:,} values")
    try:
        body: Json = json.loads(data.decode("utf-8-sig", "replace"), strict=False)
    except (ValueError, RecursionError):
        raise Malformed("it is not JSON") from None
    first = body[0] if isinstance(body, list) and body else body
    if isinstance(first, dict) and (first.get("error") or first.get("object") == "error"):
        raise Reported(first)
    if not isinstance(body, dict):
        raise Malformed("it is not a JSON object")
    return body


def typed(value: Json, kind: type[T], what: str) -> T:
    """The value, checked to be of that kind. Null gives an empty one."""
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise Malformed(f"{what} has the wrong type")
    return value


def message_list(messages: Messages) -> list[Message | Mapping[str, Any]]:
    """What a model was given, as a list that is not empty."""
    if isinstance(messages, str):
        return [Message(role="user", content=messages)]
    single = isinstance(messages, Message | Mapping) or not isinstance(messages, Iterable)
    found: list[Any] = [messages] if single else list(messages)
    if not found:
        raise ArgumentError("A model needs at least one message.")
    for one in found:
        if not (isinstance(one, Message) or (isinstance(one, Mapping) and "role" in one)):
            raise UsageError(
                'A message is a Message, or a dict such as {"role": "user", "content": "Hello"}, '
                f"not this {type(one).__name__}."
            )
    return found


def as_messages(messages: Messages) -> list[Message]:
    return [one if isinstance(one, Message) else _from_dict(one) for one in message_list(messages)]


def _from_dict(message: Mapping[str, Any]) -> Message:
    extra = dict(message)
    fields = {key: extra.pop(key) for key in ("role", "content", "tool_call_id") if key in extra}
    calls = (
        ToolCall(
            id=call["id"], name=call["function"]["name"], arguments=call["function"]["arguments"]
        )
        for call in extra.pop("tool_calls", None) or ()
    )
    return Message(**fields, tool_calls=tuple(calls), extra=extra)


def write_messages(messages: Messages, source: str) -> list[dict[str, Json]]:
    return [
        _write_message(_as_sent(one, source)) if isinstance(one, Message) else dict(one)
        for one in message_list(messages)
    ]


def _as_sent(message: Message, source: str) -> Message:
    return as_returned(for_source(message, source)) if SOURCE in message.extra else message


def _write_message(message: Message) -> dict[str, Json]:
    written = {**message.extra, "role": message.role, "content": message.content}
    if message.tool_calls:
        written["tool_calls"] = [_write_call(call) for call in message.tool_calls]
    elif message.content is None:
        written["content"] = ""  # null is refused, except beside tool calls
    if message.tool_call_id is not None:
        written["tool_call_id"] = message.tool_call_id
    return written


def _write_call(call: ToolCall) -> dict[str, Json]:
    function = {**call.extra.get("function", {}), "name": call.name, "arguments": call.arguments}
    return {**call.extra, "id": call.id, "type": "function", "function": function}


class AnswerTool(ToolSpec):
    """A tool whose arguments are the reply's text, so they must follow its schema as it is."""


def write_tool(tool: ToolSpec, strict: bool) -> dict[str, Json]:
    nulls = not isinstance(tool, AnswerTool)
    rewritten = strict_schema(tool.parameters, null_for_absent=nulls) if strict else None
    function = {"name": tool.name, **_write_schema("parameters", tool.parameters, rewritten)}
    if tool.description:
        function["description"] = tool.description
    return {"type": "function", "function": function}


def write_format(schema: dict[str, Any], strict: bool) -> dict[str, Json]:
    name = _NOT_IN_NAMES.sub("_", str(schema.get("title") or "output"))[:64]
    rewritten = strict_schema(schema) if strict else None
    described = {"name": name, **_write_schema("schema", schema, rewritten)}
    return {"type": "json_schema", "json_schema": described}


def _write_schema(field: str, schema: Json, rewritten: Json) -> dict[str, Json]:
    return {field: schema} if rewritten is None else {field: rewritten, "strict": True}
