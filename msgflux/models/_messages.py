"""What passes between an agent and any model."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

_FIRST_FAULT = Field(fail_fast=True)  # a list may have millions, and each takes memory


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ToolCall(_Frozen):
    """A model's request to run a tool.

    Attributes:
        id: What the tool's result refers to.
        name: The tool's name.
        arguments: JSON, exactly as the model wrote it.
        extra: Fields that the provider added. They go where those of its message go.
    """

    id: str
    name: str
    arguments: str = "{}"
    extra: dict[str, Any] = {}


class Message(_Frozen):
    """One turn of a conversation.

    Attributes:
        role: Who speaks.
        content: Text, or a list of parts in the OpenAI format. A string in the list becomes a
            text part, and `image_part` makes one of an image.
        tool_calls: The tools that an assistant asks for.
        tool_call_id: The request that a tool's result answers.
        extra: Fields that the provider added, such as its reasoning. `"msgflux_source"` names that
            provider, and no other is sent them. Without that key, every `ChatModel` sends them.
    """

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[dict[str, Any]], _FIRST_FAULT] | None = None
    tool_calls: Annotated[tuple[ToolCall, ...], _FIRST_FAULT] = ()
    tool_call_id: str | None = None
    extra: dict[str, Any] = {}

    @field_validator("content", mode="before")
    @classmethod
    def _text_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        return [{"type": "text", "text": one} if isinstance(one, str) else one for one in content]

    @property
    def text(self) -> str:
        """The content's text, without its images."""
        if isinstance(self.content, list):
            return "".join(part.get("text") or "" for part in self.content)
        return self.content or ""


class ToolSpec(_Frozen):
    """What a model is told of a tool.

    Attributes:
        name: What it is called by.
        description: What it does.
        parameters: The JSON schema of its arguments.
    """

    name: str
    description: str = ""
    parameters: dict[str, Any]


class Usage(_Frozen):
    """Counts of tokens. They can be added.

    Attributes:
        input_tokens: All that the model read.
        output_tokens: All that it wrote.
        cached_tokens: The part of the input that the provider read from its cache.
        reasoning_tokens: The part of the output that was reasoning.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: tokens + getattr(other, name) for name, tokens in self})


class Reply(_Frozen):
    """What a model returns.

    Attributes:
        message: What it said.
        usage: What that cost. Zeros if the server does not tell.
        finish_reason: Why it stopped, such as `"stop"`, `"tool_calls"` or `"length"`.
    """

    message: Message
    usage: Usage = Usage()
    finish_reason: str = "stop"
