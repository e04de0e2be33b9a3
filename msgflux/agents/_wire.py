"""Messages, tools and schemas, as the chat completions API takes them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgflux.agents._messages import Message, ToolCall, ToolSpec
from msgflux.agents._strict import strict_schema
from msgflux.errors import ArgumentError, UsageError

Messages = str | Message | Iterable[Message | Mapping[str, Any]]

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


def write_messages(messages: Messages) -> list[dict[str, Any]]:
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    if isinstance(messages, Message | Mapping) or not isinstance(messages, Iterable):
        return [_message(messages)]
    if written := [_message(message) for message in messages]:
        return written
    raise ArgumentError("A model needs at least one message.")


def _message(message: object) -> dict[str, Any]:
    if not isinstance(message, Message):
        if isinstance(message, Mapping) and "role" in message:
            return dict(message)
        raise UsageError(
            'A message is a Message, or a dict such as {"role": "user", "content": "Hello"}, '
            f"not this {type(message).__name__}."
        )
    written = {**message.extra, "role": message.role, "content": message.content}
    if message.tool_calls:
        written["tool_calls"] = [_call(call) for call in message.tool_calls]
    elif message.content is None:
        written["content"] = ""  # null is refused, except beside tool calls
    if message.tool_call_id is not None:
        written["tool_call_id"] = message.tool_call_id
    return written


def _call(call: ToolCall) -> dict[str, Any]:
    function = {**call.extra.get("function", {}), "name": call.name, "arguments": call.arguments}
    return {**call.extra, "id": call.id, "type": "function", "function": function}


def write_tool(tool: ToolSpec, strict: bool) -> dict[str, Any]:
    if not isinstance(tool, ToolSpec):
        raise UsageError(
            f"A model's tools are ToolSpecs, not {type(tool).__name__}. To have functions run, "
            "give them to an Agent."
        )
    function = {"name": tool.name, **_schema("parameters", tool.parameters, strict)}
    if tool.description:
        function["description"] = tool.description
    return {"type": "function", "function": function}


def write_format(schema: dict[str, Any], strict: bool) -> dict[str, Any]:
    if not isinstance(schema, dict):
        raise UsageError(
            f"output_schema is a JSON schema as a dict, not {type(schema).__name__}. For a "
            "pydantic model, pass its model_json_schema()."
        )
    name = _NOT_IN_NAMES.sub("_", str(schema.get("title") or "output"))[:64]
    described = {"name": name, **_schema("schema", schema, strict)}
    return {"type": "json_schema", "json_schema": described}


def _schema(field: str, schema: dict[str, Any], strict: bool) -> dict[str, Any]:
    rewritten = strict_schema(schema) if strict else None
    return {field: schema} if rewritten is None else {field: rewritten, "strict": True}
