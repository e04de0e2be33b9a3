"""The module that calls a chat model."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import httpx
from pydantic import SecretStr

from msgflux.basics.internal import Json, count, number
from msgflux.errors import ArgumentError, UsageError
from msgflux.http.internal import Headers
from msgflux.models._answers import Request, answer
from msgflux.models._attempt import Attempt
from msgflux.models._attributes import request_attributes
from msgflux.models._keys import key_for
from msgflux.models._messages import Reply, ToolSpec
from msgflux.models._service import API, ServedModel, Service, client_for, request_fields
from msgflux.models._wire import (
    AnswerTool,
    Messages,
    encode,
    write_format,
    write_messages,
    write_tool,
)
from msgflux.nn.internal import Args, Kwargs
from msgflux.runtime.internal import is_listening

_WITH_TOOLS = ("tool_choice", "parallel_tool_calls")  # refused in a request that has no tools


class ChatModel(ServedModel):
    """Calls a chat model on any OpenAI-compatible server.

    While someone listens, it streams, and emits its text as `"delta"` events. A sampling setting
    that is `None` is not sent.

    Args:
        model: The name by which the server knows the model.
        base_url: By default `OPENAI_BASE_URL`, or else OpenAI's. It usually ends in `/v1`.
        api_key: By default `OPENAI_API_KEY`, if the server is OpenAI or has the origin of
            `OPENAI_BASE_URL`. An empty string sends no key.
        temperature: How freely to sample. At 0, the likeliest token is chosen.
        top_p: Sample among the likeliest tokens that together have this probability.
        max_tokens: The most tokens to write, under the name that most servers know.
        max_completion_tokens: The same, under the name that OpenAI's reasoning models need.
        stop: Text at which to stop writing.
        seed: Asks for repeatable sampling.
        frequency_penalty: Discourages tokens by how often they have appeared.
        presence_penalty: Discourages tokens that have appeared.
        reasoning_effort: Such as `"low"` or `"high"`, for models that reason.
        strict: Whether to ask for strict mode for each schema that it can express.
        extra_body: More fields for every request. `None` as a value leaves a field out.
        headers: More headers for every request.
        timeout: Seconds for one attempt, to its last byte. `None` for no deadline.
        connect_timeout: Seconds to connect, and again for TLS. `None` leaves it to `timeout`.
        max_retries: How many times to try again after a transient failure.
        backoff: The first pause between attempts, in seconds. It doubles, up to 8, with jitter.
        max_connections: How many requests may be under way at once.
        transport: An async httpx transport to send through.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | SecretStr | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        max_tokens: int | None = None,
        max_completion_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        seed: int | None = None,
        frequency_penalty: float | None = None,
        presence_penalty: float | None = None,
        reasoning_effort: str | None = None,
        strict: bool = True,
        extra_body: Mapping[str, Any] | None = None,
        headers: Headers | None = None,
        timeout: float | None = 600,
        connect_timeout: float | None = 10,
        max_retries: int = 2,
        backoff: float = 0.5,
        max_connections: int = 100,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        if max_tokens is not None and max_completion_tokens is not None:
            raise ArgumentError(
                "Give max_tokens or max_completion_tokens, whichever the server knows, not both."
            )
        if not isinstance(strict, bool):
            raise UsageError(f"strict must be True or False, not {strict!r}.")
        key = key_for(base_url, api_key)
        client = client_for(
            base_url, key, headers, timeout, connect_timeout, max_connections, transport
        )
        super().__init__(Service(model, "chat/completions", client, key, max_retries, backoff))
        settings = {
            "model": model,
            **_checked(number, temperature=temperature),
            **_checked(partial(number, most=1), top_p=top_p),
            **_checked(count, max_tokens=max_tokens, max_completion_tokens=max_completion_tokens),
            **_checked(partial(count, least=-(2**63)), seed=seed),
            **_checked(
                partial(number, least=-math.inf),
                frequency_penalty=frequency_penalty,
                presence_penalty=presence_penalty,
            ),
            "stop": stop,
            "reasoning_effort": reasoning_effort,
            "stream_options": {"include_usage": True},
        }
        fields = request_fields(settings, extra_body, "messages", "tools", "stream")
        if fields.get("n", 1) != 1:
            raise ArgumentError("A call gives one reply. In place of n, call the model with Map.")
        self._strict = strict
        self._sends_format = (extra_body or {}).get("response_format", True) is not None
        self._with_stream = {"stream": True, **_pop_fields(fields, "stream_options")}
        self._with_tools = _pop_fields(fields, *_WITH_TOOLS)
        self._fields = fields
        sent = {"max_tokens": fields.get("max_completion_tokens"), **fields}
        self._attributes = request_attributes("chat", API, model, sent)

    def settings(self) -> dict[str, Any]:
        """The model's name, and all else that goes in its requests besides a call's inputs."""
        return {**self._fields, **self._with_tools, "strict": self._strict}

    def call_attributes(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """The operation, the server, the model and its sampling settings."""
        return super().call_attributes(args, kwargs) | self._attributes

    async def aforward(
        self,
        messages: Messages,
        *,
        tools: Sequence[ToolSpec] = (),
        output_schema: dict[str, Any] | None = None,
    ) -> Reply:
        """Ask for the next message.

        Args:
            messages: `Message`s or OpenAI-style dicts. A string is one message from the user.
            tools: What the model may ask for. Nothing is run.
            output_schema: A JSON schema of an object, for the reply's text to follow. The reply
                is not checked against it.

        Raises:
            ContextOverflowError: If the messages are too long for the model.
            ModelError: If no whole reply arrives.
        """
        return await answer(self._send, messages, tools, output_schema)

    async def _send(self, request: Request) -> Reply:
        service, strict = self._service, self._strict
        body: dict[str, object] = {
            **self._fields,
            "messages": write_messages(request.messages, service.source),
        }
        if request.tools:
            body.update(self._with_tools, tools=[write_tool(one, strict) for one in request.tools])
            if any(isinstance(one, AnswerTool) for one in request.tools):
                body.pop("response_format", None)  # one from extra_body may rule out tool calls
        if request.schema is not None and self._sends_format:
            body["response_format"] = write_format(request.schema, strict)
        if streaming := is_listening():
            body.update(self._with_stream)
        content = encode(body)
        return await service.retries.run(lambda: Attempt(service).run(content, streaming))


def _checked(check: Callable[[str, Any], float], **settings: float | None) -> dict[str, float]:
    return {name: check(name, value) for name, value in settings.items() if value is not None}


def _pop_fields(fields: dict[str, Json], *names: str) -> dict[str, Json]:
    return {name: fields.pop(name) for name in names if name in fields}
