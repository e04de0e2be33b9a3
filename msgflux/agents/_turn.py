"""Runs the tools that a model asked for in one turn."""

import itertools
from collections.abc import Mapping
from typing import Any

from msgflux.agents._tools import Tool, as_text
from msgflux.agents._typed import Invalid, parse
from msgflux.bridge.internal import ASYNC, Mode
from msgflux.errors import ToolDenied, ToolError
from msgflux.models import Message, Reply, ToolCall
from msgflux.nn.internal import call_step, fan_out
from msgflux.runtime.internal import Label, Position, emit_in, inner_deltas

_Request = tuple[ToolCall, dict[str, Any] | Invalid]


class Turn:
    """One reply, and the tool calls in it.

    Attributes:
        message: The reply as it may be sent back. Servers refuse a history with broken arguments
            or an empty message.
    """

    def __init__(self, reply: Reply, tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        calls = reply.message.tool_calls
        cut = len(calls) - 1 if reply.finish_reason == "length" else None
        self._requests = [_read(call, index == cut) for index, call in enumerate(calls)]
        change: dict[str, Any] = {"tool_calls": tuple(call for call, _ in self._requests)}
        if not calls and reply.message.content is None:
            change["content"] = ""
        self.message = reply.message.model_copy(update=change)

    async def run(self, mode: Mode, first: int) -> list[Message]:
        """The results, in order. Calls are numbered from `first`, so no two in a run are alike."""
        for call, _ in self._requests:
            await emit_in(mode, call, "tool_call")
        together = fan_out("tool call", self._answer, self._requests, labels=itertools.count(first))
        return await mode.settle(together, "An agent with tools to run")

    async def _answer(self, number: Label, request: _Request) -> Message:
        with inner_deltas():
            text = await self._result(number, *request)
        message = Message(role="tool", content=text, tool_call_id=request[0].id)
        await emit_in(ASYNC, message, "tool_result")
        return message

    async def _result(self, number: Label, call: ToolCall, data: dict[str, Any] | Invalid) -> str:
        tool = self._tools.get(call.name)
        if tool is None:
            known = ", ".join(self._tools) or "none"
            return f"Error: unknown tool {call.name!r}. The tools are: {known}."
        try:
            if isinstance(data, Invalid):
                raise Invalid(*data.args)
            args, kwargs = tool._bind(data)
        except Invalid as fault:
            return f"Error: {call.name} did not run, as its arguments were invalid: {fault}."
        attributes = {
            "otel.name": f"execute_tool {call.name}",
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        position = Position("tool", number, attributes)
        try:
            return as_text(await call_step(tool, ASYNC, args, kwargs, position), call.name)
        except ToolDenied as denial:
            return f"Error: this call of {call.name} was denied. {denial}".strip()
        except ToolError as error:
            return f"Error: {str(error) or f'{call.name} failed.'}"


def _read(call: ToolCall, cut_off: bool) -> _Request:
    data: dict[str, Any] | Invalid = {}
    if cut_off:
        data = Invalid("cut off at the limit on tokens; send shorter ones")
    elif call.arguments.strip():
        try:
            parsed = parse(call.arguments)
            if isinstance(parsed, dict):
                return call, parsed
            data = Invalid("not a JSON object")
        except Invalid as fault:
            data = Invalid(*fault.args)  # without the traceback, which would make a cycle
    return call.model_copy(update={"arguments": "{}"}), data
