"""A model that says what a test tells it to."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import pydantic_core

from msgflux.basics.internal import is_async
from msgflux.bridge.internal import ASYNC, SYNC, Mode, drive, guard
from msgflux.errors import CheckError, UsageError
from msgflux.models import Message, Reply, ToolCall, ToolSpec, Usage
from msgflux.models.internal import Messages, as_messages, usage_attributes
from msgflux.nn import Module
from msgflux.nn.internal import Args, Kwargs
from msgflux.runtime import annotate
from msgflux.runtime.internal import emit_in


class ScriptedModel(Module):
    """Gives prepared replies in turn, and keeps what it was asked.

    ```python
    model = ScriptedModel([ScriptedModel.tool_call("add", a=1, b=2), "It is 3."])
    ```

    It streams text word by word, and counts a word or a tool call as one token.

    Args:
        replies: A list, with one reply for each call. Or a function of the messages that gives
            the reply, for any number of calls. A reply is text, a `ToolCall` or a list of them,
            a `Message`, a `Reply`, an exception to raise, a function as above, or a dict,
            dataclass or pydantic model to send as JSON.

    Attributes:
        requests: A dict for each call so far, with its `messages`, `tools` and `output_schema`.
            It takes messages in any form that `ChatModel` does, and keeps them as `Message`s.
    """

    external = idempotent = True
    _keeps_arguments = True

    def __init__(self, replies: Sequence[Any] | Callable[[list[Message]], Any]) -> None:
        if not (callable(replies) or isinstance(replies, list | tuple)):
            raise UsageError(
                f"ScriptedModel takes a list of replies or a function, not "
                f'{type(replies).__name__}: ScriptedModel(["Hello."]).'
            )
        self.replies = replies if callable(replies) else list(replies)
        self.requests: list[dict[str, Any]] = []

    @staticmethod
    def tool_call(name: str, /, **arguments: Any) -> ToolCall:
        """A request to run a tool. It gets its id when it is sent."""
        return ToolCall(id="", name=name, arguments=pydantic_core.to_json(arguments).decode())

    def call_attributes(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """Those of a chat model called `scripted`."""
        return {
            "otel.name": "chat scripted",
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "scripted",
        }

    def forward(
        self,
        messages: Messages,
        *,
        tools: Sequence[ToolSpec] = (),
        output_schema: dict[str, Any] | None = None,
    ) -> Reply:
        """The next reply. Raises `CheckError` if there is none left."""
        return drive(self._answer(SYNC, as_messages(messages), tools, output_schema))

    async def aforward(
        self,
        messages: Messages,
        *,
        tools: Sequence[ToolSpec] = (),
        output_schema: dict[str, Any] | None = None,
    ) -> Reply:
        """`forward`, for `acall`."""
        return await self._answer(ASYNC, as_messages(messages), tools, output_schema)

    async def _answer(
        self, mode: Mode, messages: list[Message], tools: Sequence[ToolSpec], schema: object
    ) -> Reply:
        given = self._next({"messages": messages, "tools": tuple(tools), "output_schema": schema})
        if callable(given):
            script = given
            given = await mode.call(
                lambda: script(messages), "The script, being async,", blocking=not is_async(script)
            )
        if isinstance(given, BaseException):
            raise given
        reply = given if isinstance(given, Reply) else _as_reply(given, messages)
        for word in re.findall(r"\s*\S+|\s+", reply.message.text):
            await emit_in(mode, word, "delta")
        annotate(**usage_attributes(reply.usage))
        return reply

    def _next(self, request: dict[str, Any]) -> Any:
        with guard.lock:
            self.requests.append(request)
            number = len(self.requests)
        if callable(self.replies):
            return self.replies
        if number > len(self.replies):
            raise CheckError(
                f"ScriptedModel has no reply for call {number}: its script holds "
                f"{len(self.replies)}. Add one, or read its `requests` to see what was asked."
            )
        return self.replies[number - 1]


def _as_reply(given: Any, asked: list[Message]) -> Reply:
    calls = [given] if isinstance(given, ToolCall) else given
    if isinstance(calls, list | tuple) and calls and all(isinstance(c, ToolCall) for c in calls):
        given = Message(role="assistant", tool_calls=tuple(calls))
    elif not isinstance(given, Message):
        text = (
            given if isinstance(given, str) else json.dumps(pydantic_core.to_jsonable_python(given))
        )
        given = Message(role="assistant", content=text)
    first = 1 + sum(len(message.tool_calls) for message in asked)
    numbered = tuple(
        call.model_copy(update={"id": call.id or f"call_{number}"})
        for number, call in enumerate(given.tool_calls, first)
    )
    return Reply(
        message=given.model_copy(update={"tool_calls": numbered}),
        usage=Usage(input_tokens=sum(map(_tokens, asked)), output_tokens=_tokens(given)),
        finish_reason="tool_calls" if numbered else "stop",
    )


def _tokens(message: Message) -> int:
    return len(message.text.split()) + len(message.tool_calls)
