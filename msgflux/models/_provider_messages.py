"""Between our messages and pydantic-ai's.

A reply's text and tool calls become a `Message`'s. If it holds more, such as signed thinking, all
of it is kept in `extra["response"]`, and goes back while the message still says the same.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from pydantic import ValidationError
from pydantic_ai.messages import (
    BinaryContent,
    ImageUrl,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import Model

from msgflux.errors import ArgumentError
from msgflux.models._finish import usual_reason
from msgflux.models._messages import Message, Reply, ToolCall, Usage
from msgflux.models._provider_client import address_of, kinds_of
from msgflux.models._sources import SOURCE, with_source
from msgflux.models._wire import Messages, as_messages

# The address may hold a key, and the rest says nothing of the answer.
_NOT_KEPT = {"provider_url", "usage", "timestamp", "request_timestamp", "duration", "state"}
# For any other model, pydantic-ai would download the image from this process.
_TAKE_URLS = {
    "AnthropicModel",
    "OpenAIChatModel",
    "OpenAIResponsesModel",
    "GroqModel",
    "MistralModel",
}


def read_response(response: ModelResponse, model: Model) -> Reply:
    text, calls = _text_of(response), tuple(map(_read_call, response.tool_calls))
    extra: dict[str, Any] = {}
    if not all(map(_is_plain, response.parts)):
        (extra["response"],) = ModelMessagesTypeAdapter.dump_python(
            [response], mode="json", exclude={0: _NOT_KEPT}, exclude_none=True
        )
    if refusal := (response.provider_details or {}).get("refusal"):
        extra["refusal"] = refusal
    content = text if text or not calls else None
    reason = reason_of(response)
    if reason in ("stop", "tool_call"):
        reason = "tool_calls" if calls else "stop"
    usage = Usage(
        input_tokens=response.usage.input_tokens,
        output_tokens=response.usage.output_tokens,
        cached_tokens=response.usage.cache_read_tokens,
        reasoning_tokens=response.usage.output_reasoning_tokens,
    )
    message = Message(role="assistant", content=content, tool_calls=calls, extra=extra)
    return with_source(Reply(message=message, usage=usage, finish_reason=reason), _source(model))


def stated_reason(response: ModelResponse) -> str:
    """Why it ended in the provider's own word, which is empty if there was none."""
    return str((response.provider_details or {}).get("finish_reason") or "")


def reason_of(response: ModelResponse) -> str:
    """pydantic-ai gives no reason for a word that it does not know, such as `abort`."""
    return response.finish_reason or usual_reason(stated_reason(response)) or "stop"


def write_history(messages: Messages, model: Model) -> list[ModelMessage]:
    history: list[ModelMessage] = []
    tool_names: dict[str | None, str] = {}
    checked = map(_checked, as_messages(messages))
    for is_reply, group in groupby(checked, lambda one: one.role == "assistant"):
        if not is_reply:
            history.append(ModelRequest([_request_part(one, tool_names, model) for one in group]))
            continue
        for message in group:
            tool_names.update((call.id, call.name) for call in message.tool_calls)
            history.append(_restored(message, model) or ModelResponse([*_plain_parts(message)]))
    return history


def _checked(message: Message) -> Message:
    """Of any message but a user's only the text is sent, so it must hold nothing else."""
    if message.role != "user" and isinstance(message.content, list):
        for part in message.content:
            if part.get("type") != "text":
                raise ArgumentError(
                    f"ProviderModel takes only text in a message of the role {message.role!r}, not "
                    f"a part of type {part.get('type')!r}. Put an image in a user's message."
                )
    return message


def _source(model: Model) -> str:
    return f"{model.system}:{address_of(model).netloc.decode()}"


def _text_of(response: ModelResponse) -> str:
    """As its deltas add up. pydantic-ai's own `text` may put a blank line between parts."""
    return "".join(part.content for part in response.parts if isinstance(part, TextPart))


def _read_call(part: ToolCallPart) -> ToolCall:
    arguments = part.args or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(id=part.tool_call_id, name=part.tool_name, arguments=text)


def _is_plain(part: ModelResponsePart) -> bool:
    if not isinstance(part, TextPart | ToolCallPart):
        return False
    return not (part.id or part.provider_details or getattr(part, "citations", None))


def _plain_parts(message: Message) -> Iterator[ModelResponsePart]:
    if message.text:
        yield TextPart(message.text)
    for call in message.tool_calls:
        yield ToolCallPart(call.name, call.arguments, call.id)


def _restored(message: Message, model: Model) -> ModelResponse | None:
    """The reply as this model's provider gave it, unless the message has been rewritten since."""
    if message.extra.get(SOURCE) != _source(model) or "response" not in message.extra:
        return None
    try:
        (response,) = ModelMessagesTypeAdapter.validate_json(
            json.dumps([message.extra["response"]])
        )
    except ValidationError as error:
        raise ArgumentError(
            f'A message\'s extra["response"] is damaged ({error.errors()[0]["msg"]}). Remove it.'
        ) from None
    if not isinstance(response, ModelResponse) or _text_of(response) != message.text:
        return None
    calls = {call.id: call for call in message.tool_calls}
    if not calls.keys() <= {part.tool_call_id for part in response.tool_calls}:
        return None
    parts = [*_with_calls(response, calls)]
    return dataclasses.replace(response, parts=parts, provider_url=model.base_url)


def _with_calls(
    response: ModelResponse, calls: Mapping[str, ToolCall]
) -> Iterator[ModelResponsePart]:
    """Its parts with only these calls, whose arguments an agent replaces if they are broken."""
    dropped: ToolCallPart | None = None  # Gemini signs only the first call of a turn
    for part in response.parts:
        if not isinstance(part, ToolCallPart):
            yield part
        elif (call := calls.get(part.tool_call_id)) is None:
            dropped = dropped or part
        else:
            signed = dropped if dropped and not part.provider_details else part
            yield dataclasses.replace(
                part,
                args=call.arguments,
                provider_name=signed.provider_name,
                provider_details=signed.provider_details,
            )
            dropped = None


def _request_part(
    message: Message, tool_names: Mapping[str | None, str], model: Model
) -> ModelRequestPart:
    if message.role == "user":
        if isinstance(message.content, list):
            return UserPromptPart([_user_content(part, model) for part in message.content])
        return UserPromptPart(message.text)
    if message.role != "tool":
        return SystemPromptPart(message.text)
    if message.tool_call_id not in tool_names:
        raise ArgumentError(
            f"A tool's result answers the call {message.tool_call_id!r}, which no earlier message "
            "makes. Trim a history only just before a user's message."
        )
    return ToolReturnPart(tool_names[message.tool_call_id], message.text, str(message.tool_call_id))


def _user_content(part: Mapping[str, Any], model: Model) -> UserContent:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image_url", "image_url": {"url": str(url)} as image_url}:
            is_openai = model.system == "openai" and "detail" in image_url  # others refuse it
            metadata = {"detail": image_url["detail"]} if is_openai else None
            if url[:5].lower() == "data:":
                image = BinaryContent.from_data_uri(url)
                image.vendor_metadata = metadata
                return image
            if _TAKE_URLS.isdisjoint(kinds_of(model)):
                raise ArgumentError(
                    f"{model.system} does not fetch an image from a URL. Fetch it yourself, and "
                    "pass its bytes to image_part."
                )
            return ImageUrl(url, vendor_metadata=metadata)
    raise ArgumentError(
        f"ProviderModel takes text and images, not this part of type {part.get('type')!r}. Make an "
        "image's part with image_part."
    )
