"""The loop between a model and its tools."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypedDict, TypeVar, Unpack, overload

from msgflux.agents._conversation import Conversation, claimed
from msgflux.agents._errors import BudgetError, OutputError
from msgflux.agents._review import Addition, Review
from msgflux.agents._signatures import body_of, receiver
from msgflux.agents._tools import Tools, as_tools
from msgflux.agents._turn import Turn
from msgflux.agents._typed import Invalid, Output
from msgflux.basics.internal import count
from msgflux.bridge.internal import ASYNC, SYNC, Mode, drive
from msgflux.errors import UsageError
from msgflux.models import Message, Reply, Usage
from msgflux.models.internal import usage_attributes
from msgflux.nn import Module
from msgflux.nn.internal import Args, HookSet, Kwargs, as_module, call_step
from msgflux.runtime import annotate
from msgflux.runtime.internal import Commitment, Position, attempting, emit_in, inner_deltas

T = TypeVar("T")

AgentInput = str | Message | Sequence[str | dict[str, Any]]
_Step = Callable[..., Any]


class _Options(TypedDict, total=False):
    instructions: str | _Step | None
    tools: Tools
    max_turns: int
    max_total_tokens: int | None
    max_repairs: int
    name: str | None
    description: str | None


class Agent(Module, Generic[T]):
    """Asks a model, runs the tools that it calls, and returns its answer.

    It emits `delta` events with text, `tool_call` events with a `ToolCall`, and `tool_result`
    events with the `Message` that answers one.

    Args:
        model: Any module with the call `(messages, *, tools=(), output_schema=None) -> Reply`.
        instructions: The system message. Or a function or module that gives it, once in each run;
            if that takes an argument, it gets the prompt. A `Prompt` is one that can be learned.
        tools: Typed functions, modules and agents. A dict gives them other names.
        output_type: `str`, or any type that pydantic can read from JSON.
        max_turns: How often a run may call the model.
        max_total_tokens: How many tokens those calls may use, checked after each. An agent that
            is a tool has a budget of its own.
        max_repairs: How often invalid output goes back to the model.
        name: What tapes, spans and other agents call it.
        description: What another agent's model is told of it, as a tool.

    Attributes:
        tools: A module for each tool, by name. Its `spec` is what the model is told, and a
            pre-hook on it that raises `ToolDenied` refuses a call.
    """

    _output: Output | None = None
    _uncopied = ("_output",)

    @overload
    def __init__(self: Agent[str], model: _Step, **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(
        self, model: _Step, *, output_type: type[T], **options: Unpack[_Options]
    ) -> None: ...
    @overload  # a union, a Literal or the like: annotate the variable
    def __init__(
        self: Agent[Any], model: _Step, *, output_type: object, **options: Unpack[_Options]
    ) -> None: ...
    def __init__(
        self,
        model: _Step,
        *,
        instructions: str | _Step | None = None,
        tools: Tools = (),
        output_type: Any = str,
        max_turns: int = 10,
        max_total_tokens: int | None = None,
        max_repairs: int = 2,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        if not callable(model):
            raise UsageError(
                f'A model is a module, not {type(model).__name__}: Agent(ChatModel("name")).'
            )
        if not (instructions is None or isinstance(instructions, str) or callable(instructions)):
            raise UsageError(
                f"instructions takes text or a function, not {type(instructions).__name__}."
            )
        self.model = as_module(model)
        self.instructions = as_module(instructions) if callable(instructions) else instructions
        self.tools = as_tools(tools)
        self.output_type = output_type
        self.max_turns = count("max_turns", max_turns)
        self.max_total_tokens = (
            None if max_total_tokens is None else count("max_total_tokens", max_total_tokens)
        )
        self.max_repairs = count("max_repairs", max_repairs, 0)
        self.description = description
        if name is not None:
            self.name = name
        self._reader()  # so that a type without a schema is refused now

    def forward(self, prompt: AgentInput, *, conversation: Conversation | None = None) -> T:
        """Answer a prompt.

        Args:
            prompt: Text, a `Message`, or a list of texts and content parts.
            conversation: The history to go on from. It gains this run's messages on success, once
                the agent's hooks have accepted the output.

        Raises:
            BudgetError: If the run needs too many turns or tokens.
            OutputError: If the model gives no whole, valid output.
            ConversationError: If another run is using the conversation.
        """
        return drive(self._run(SYNC, prompt, conversation))

    async def aforward(self, prompt: AgentInput, *, conversation: Conversation | None = None) -> T:
        """`forward`, for `acall`."""
        return await self._run(ASYNC, prompt, conversation)

    def call_attributes(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """The operation, and the agent's name."""
        return {
            "otel.name": f"invoke_agent {self.name}",
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self.name,
        }

    @staticmethod
    def _as_tool(prompt: str) -> None:
        """Hands a task to another agent, and returns its answer.

        Args:
            prompt: The whole task. The agent sees nothing else of this conversation.
        """

    async def _run(self, mode: Mode, prompt: AgentInput, conversation: Conversation | None) -> T:
        question = as_message(prompt)
        if conversation is None:
            return await self._loop(mode, [*await self._system(mode, prompt), question])
        with claimed(conversation):
            messages = [*await self._system(mode, prompt), *conversation.messages, question]
            known = len(messages) - 1
            output = await self._loop(mode, messages)
            await mode.checkpoint()  # a thread that was abandoned must not write
            conversation.messages.extend(added := messages[known:])
            Review.note(self, Addition(conversation, added, output, self._write))
            return output

    async def _loop(self, mode: Mode, messages: list[Message]) -> T:
        """Go on until there is an output, adding to `messages`."""
        reader, used, calls, repairs = self._reader(), Usage(), 0, 0
        tools = as_tools(self.tools)  # again, as the user may have added or wrapped some
        options = {
            "tools": tuple(tool.spec for tool in tools.values()),
            "output_schema": reader and reader.schema,
        }
        for number in range(1, self.max_turns + 1):
            reply, streamed = await self._ask(mode, messages, options, number)
            turn = Turn(reply, tools)
            messages.append(turn.message)
            used = self._spend(used + reply.usage, messages)
            text, wanted = reply.message.text, len(reply.message.tool_calls)
            if failure := _failure(reply):
                raise OutputError(
                    f"The model of {self.name} {failure}", messages=messages, usage=used
                )
            try:
                output: Any = text if reader is None or wanted else reader.read(text)
            except Invalid as fault:
                repairs += 1
                messages.append(self._repair(str(fault), repairs, messages, used))
                continue
            if wanted and number == self.max_turns:
                break  # no model would see the results
            # Only now, since a delta stops an enclosing Retry or Fallback from trying again.
            if text and not streamed:
                await emit_in(mode, text, "delta")
            if not wanted:
                return output  # type: ignore[no-any-return]
            messages += await turn.run(mode, calls)
            calls += wanted
        raise BudgetError(
            f"{self.name} had no answer after max_turns={self.max_turns} calls of its model. "
            "Raise max_turns, or read this error's `messages` to see what held it up.",
            messages=messages,
            usage=used,
        )

    async def _ask(
        self, mode: Mode, messages: list[Message], options: dict[str, Any], turn: int
    ) -> tuple[Reply, bool]:
        """The model's reply, and whether it emitted any delta."""
        await mode.checkpoint()
        with attempting(streamed := Commitment()):
            reply = await call_step(
                self.model, mode, ([*messages],), options, Position("turn", turn)
            )
        if not isinstance(reply, Reply):
            raise UsageError(
                f"The model of {self.name} returned a {type(reply).__name__}, not a Reply. "
                'Return Reply(message=Message(role="assistant", content=...)).'
            )
        return reply, streamed.done

    def _spend(self, used: Usage, messages: list[Message]) -> Usage:
        if used.total_tokens:
            annotate(**usage_attributes(used))
        if self.max_total_tokens is not None and used.total_tokens > self.max_total_tokens:
            raise BudgetError(
                f"{self.name} used {used.total_tokens:,} tokens, which is more than "
                f"max_total_tokens={self.max_total_tokens}. Raise that, or shorten the history.",
                messages=messages,
                usage=used,
            )
        return used

    def _repair(self, fault: str, repairs: int, messages: list[Message], used: Usage) -> Message:
        if repairs > self.max_repairs:
            raise OutputError(
                f"{self.name} got no valid output, with max_repairs={self.max_repairs}: {fault}. "
                "Simplify output_type, or describe it in the instructions.",
                messages=messages,
                usage=used,
            ) from None
        return Message(
            role="user",
            content=f"That answer is invalid: {fault}. Answer again, with only the corrected JSON.",
        )

    async def _system(self, mode: Mode, prompt: AgentInput) -> list[Message]:
        text: Any = self.instructions
        if callable(text):
            step = as_module(text)
            with inner_deltas():
                text = await call_step(step, mode, (prompt,) if _needs_argument(step) else (), {})
        if not (text is None or isinstance(text, str)):
            raise UsageError(
                f"The instructions of {self.name} gave a {type(text).__name__}. Return text."
            )
        return [Message(role="system", content=text)] if text else []

    def _with_own_hooks(self, hooks: HookSet) -> HookSet:
        return Review(self).around(hooks) if hooks.post else hooks

    def _write(self, output: object) -> str | None:
        if (reader := self._reader()) is not None:
            return reader.write(output)
        return output if isinstance(output, str) else None

    def _reader(self) -> Output | None:
        if self.output_type is str:
            return None
        if self._output is None or self._output.kind is not self.output_type:
            self._output = Output(self.output_type)
        return self._output


def _failure(reply: Reply) -> str | None:
    """Why a reply ends the run without an output, and the fix."""
    if reply.message.tool_calls and reply.finish_reason != "content_filter":
        return None
    is_empty, refusal = not reply.message.text.strip(), reply.message.extra.get("refusal")
    if reply.finish_reason == "length":
        return (
            "was cut off at its limit on tokens. Raise its max_tokens, which reasoning counts "
            "towards too, or ask for less. What it wrote is in error.partial."
        )
    if (is_empty and refusal) or reply.finish_reason == "content_filter":
        return (
            f"declined to answer ({refusal or 'content filter'}). Change the prompt, or the model."
        )
    return "gave an empty answer. Say in the instructions what to answer." if is_empty else None


def _needs_argument(step: Module) -> bool:
    try:
        inspect.signature(body_of(receiver(step))).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in that does not tell
        pass
    return False


def as_message(prompt: AgentInput) -> Message:
    if isinstance(prompt, Message):
        return prompt
    if isinstance(prompt, str):
        return Message(role="user", content=prompt)
    parts: list[Any] = list(prompt) if isinstance(prompt, list | tuple) else []
    if parts and all(isinstance(p, str) or (isinstance(p, dict) and "type" in p) for p in parts):
        return Message(role="user", content=parts)
    raise UsageError(
        "A prompt is text, a Message, or a list of texts and content parts; this "
        f"{type(prompt).__name__} is none of those. Pass earlier messages as conversation=."
    )
