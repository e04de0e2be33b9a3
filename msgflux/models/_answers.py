"""Gets an answer that follows a schema, whatever the server makes of one.

Some servers ignore a response format, some refuse it, and some enforce it from the first token, so
that no tool can be called. So the model is always told the schema in words, and beside tools the
answer is one more tool. The caller sees none of this: the answer is the reply's text.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgflux.errors import UsageError
from msgflux.models._attributes import annotate_answer
from msgflux.models._errors import ContextOverflowError, ModelError
from msgflux.models._messages import Message, Reply, ToolSpec
from msgflux.models._wire import AnswerTool, Messages, encode, message_list
from msgflux.runtime import aemit

_History = list[Message | Mapping[str, Any]]

UNSUPPORTED = "unsupported"  # the code of an error for a request that was refused unsent
_FENCE = re.compile(r"```(?:json)?(.*?)(?:```)?", re.DOTALL | re.IGNORECASE)


class Request(NamedTuple):
    """What one request asks for: tools, or else a schema for the server to enforce."""

    messages: _History
    tools: Sequence[ToolSpec] = ()
    schema: dict[str, Any] | None = None


Send = Callable[[Request], Awaitable[Reply]]


async def answer(
    send: Send, messages: Messages, tools: Sequence[ToolSpec], schema: dict[str, Any] | None
) -> Reply:
    """One call of a model, in as many requests as its server needs."""
    history, tools = message_list(messages), _checked(tools, schema)
    if schema is None:
        return await send(Request(history, tools))
    if not tools:
        return await _without_tools(send, history, schema)
    final = _answer_tool(tools, schema)
    words = f"Use your tools as needed. Then call {final.name} with your answer, {_told(schema)}"
    reply = await send(Request(_with_instruction(history, words), (*tools, final)))
    if _is_prose(reply):
        return await _ask_again(send, history, reply, schema)
    return await _as_text(reply, final.name)


def json_in(text: str) -> str:
    """An answer without the thinking before it and the fence around it, even an unclosed one."""
    text = text.strip()
    if not text.startswith(("{", "```")):  # some chat templates write the opening tag themselves
        text = text.split("</think>", 1)[-1].strip()
    fenced = _FENCE.fullmatch(text)
    return fenced[1].strip() if fenced else text


def _checked(tools: Sequence[ToolSpec], schema: object) -> tuple[ToolSpec, ...]:
    if not (schema is None or isinstance(schema, dict)):
        raise UsageError(
            f"output_schema is a JSON schema as a dict, not {type(schema).__name__}. For a "
            "pydantic model, pass its model_json_schema()."
        )
    for tool in (tools := tuple(tools or ())):
        if not isinstance(tool, ToolSpec):
            raise UsageError(
                f"A model's tools are ToolSpecs, not {type(tool).__name__}. To have functions "
                "run, give them to an Agent."
            )
    return tools


def _answer_tool(tools: Sequence[ToolSpec], schema: dict[str, Any]) -> ToolSpec:
    name, taken = "final_answer", {tool.name for tool in tools}
    while name in taken:
        name += "_"
    return AnswerTool(name=name, description="Gives your final answer.", parameters=schema)


def _with_instruction(history: _History, text: str) -> _History:
    """It joins the first system message, since many chat templates take only one."""
    first, *rest = history
    fields = dict(first)
    if fields["role"] not in ("system", "developer"):
        return [Message(role="system", content=text), *history]
    content = fields.get("content") or ""
    if isinstance(content, list):
        change: dict[str, Any] = {"content": [*content, {"type": "text", "text": text}]}
    else:
        change = {"content": f"{content}\n\n{text}"}
    return [
        first.model_copy(update=change) if isinstance(first, Message) else fields | change,
        *rest,
    ]


def _told(schema: dict[str, Any]) -> str:
    return f"one JSON object that follows this JSON schema:\n{encode(schema).decode()}"


async def _without_tools(send: Send, history: _History, schema: dict[str, Any]) -> Reply:
    told = _with_instruction(history, f"Answer with only {_told(schema)}")
    return await _unless_refused(send(Request(told, schema=schema))) or await send(Request(told))


async def _unless_refused(reply: Awaitable[Reply]) -> Reply | None:
    try:
        return await reply
    except ModelError as error:
        is_refusal = error.status in (400, 422) or error.code == UNSUPPORTED
        if not is_refusal or isinstance(error, ContextOverflowError) or error.partial is not None:
            raise
    return None


def _is_prose(reply: Reply) -> bool:
    """Whether the model has talked, where it should have called a tool or begun the JSON."""
    message, text = reply.message, json_in(reply.message.text)
    if message.tool_calls or message.extra.get("refusal") or text.startswith("{"):
        return False
    if reply.finish_reason == "length":  # if it got no further than thinking, it would not again
        return bool(text) and not text.startswith("<think>")
    return reply.finish_reason == "stop"


async def _ask_again(send: Send, history: _History, prose: Reply, schema: dict[str, Any]) -> Reply:
    """The model is done with its tools, so now the server may enforce the schema."""
    said = [prose.message] if prose.message.text.strip() else []
    demand = Message(role="user", content="Now give your answer as JSON.")
    try:
        reply = await _unless_refused(_without_tools(send, [*history, *said, demand], schema))
    except ModelError as error:
        used = prose.usage + error.partial.usage if error.partial else prose.usage
        annotate_answer("error", used if used.total_tokens else None)
        raise
    if reply is None:
        return prose
    reply = reply.model_copy(update={"usage": prose.usage + reply.usage})
    annotate_answer(reply.finish_reason, reply.usage if reply.usage.total_tokens else None)
    return reply


async def _as_text(reply: Reply, final: str) -> Reply:
    """A call of the answer becomes text. Beside other calls it is too early, and is dropped."""
    calls = reply.message.tool_calls
    others = [call for call in calls if call.name != final]
    if len(others) == len(calls):
        return reply
    if others:
        if not others[0].extra:  # Gemini signs only the first call of a turn
            others[0] = others[0].model_copy(update={"extra": calls[0].extra})
        message = reply.message.model_copy(update={"tool_calls": tuple(others)})
        return reply.model_copy(update={"message": message})
    text = calls[-1].arguments
    reason = "stop" if reply.finish_reason == "tool_calls" else reply.finish_reason
    annotate_answer(reason, None)
    await aemit(text, type="delta")
    message = reply.message.model_copy(update={"content": text, "tool_calls": ()})
    return reply.model_copy(update={"message": message, "finish_reason": reason})
