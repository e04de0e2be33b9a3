"""The module that calls a chat model."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import httpx
from pydantic import SecretStr

from msgflux.basics.internal import Json, count, number
from msgflux.errors import ArgumentError, UsageError
from msgflux.http import RequestTimeoutError, TransportError
from msgflux.http.internal import Exchange, Headers
from msgflux.models._errors import (
    LARGEST_REPORT,
    Malformed,
    ModelConnectionError,
    ModelError,
    Reported,
)
from msgflux.models._messages import Reply, ToolSpec
from msgflux.models._reply_builder import ReplyBuilder
from msgflux.models._service import ServedModel, Service, checked_key, client_for, request_fields
from msgflux.models._sse import ErrorData, EventReader
from msgflux.models._wire import Messages, decode, encode, write_format, write_messages, write_tool
from msgflux.runtime import aemit, annotate
from msgflux.runtime.internal import is_listening

_WITH_TOOLS = ("tool_choice", "parallel_tool_calls")  # refused in a request that has no tools
_IN_SPANS = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "max_tokens")
_CLOSE_WAIT = 0.25  # seconds to wait for a finished stream to close, so as to keep its connection


class ChatModel(ServedModel):
    """Calls a chat model on any OpenAI-compatible server.

    While someone listens, it streams, and emits its text as `"delta"` events. A sampling setting
    that is `None` is not sent.

    Args:
        model: The name by which the server knows the model.
        base_url: By default `OPENAI_BASE_URL`, or else OpenAI's. It usually ends in `/v1`.
        api_key: By default `OPENAI_API_KEY`. An empty string sends no key.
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
        key = checked_key(api_key)
        client = client_for(base_url, key, headers, timeout, max_connections, transport)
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
        self._with_stream = {"stream": True, **_pop_fields(fields, "stream_options")}
        self._with_tools = _pop_fields(fields, *_WITH_TOOLS)
        self._fields = fields
        sent = {"max_tokens": fields.get("max_completion_tokens"), **fields}
        self._attributes = self._span_attributes("chat") | {
            f"gen_ai.request.{name}": sent[name] for name in _IN_SPANS if sent.get(name) is not None
        }

    def settings(self) -> dict[str, Any]:
        """The model's name, and all else that goes in its requests besides a call's inputs."""
        return {**self._fields, **self._with_tools, "strict": self._strict}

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
        annotate(**self._attributes)
        body: dict[str, object] = {**self._fields, "messages": write_messages(messages)}
        if tools:
            body.update(self._with_tools, tools=[write_tool(one, self._strict) for one in tools])
        if output_schema is not None:
            body["response_format"] = write_format(output_schema, self._strict)
        if streaming := is_listening():
            body.update(self._with_stream)
        content = encode(body)
        return await self._service.retrying(lambda: _Attempt(self._service).run(content, streaming))


def _checked(check: Callable[[str, Any], float], **settings: float | None) -> dict[str, float]:
    return {name: check(name, value) for name, value in settings.items() if value is not None}


def _pop_fields(fields: dict[str, Json], *names: str) -> dict[str, Json]:
    return {name: fields.pop(name) for name in names if name in fields}


class _Attempt:
    """One request and its answer."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._builder = ReplyBuilder()
        self._emitted_text = False

    async def run(self, content: bytes, streaming: bool) -> Reply:
        service, builder = self._service, self._builder
        try:
            if streaming:
                async with service.post(content) as exchange:
                    await self._stream(exchange)
            else:
                builder.add(await service.fetch_json(content), whole=True)
        except Service.FAILURES as error:
            raise self._failed(service.model_error(error)) from None
        if not builder.finish_reason:
            message = (
                f"{service} ended its stream without a finish reason. Check the server's log and "
                "any proxy's timeout. What had arrived is in error.partial."
            )
            raise self._failed(ModelConnectionError(message, retryable=True))
        reply = builder.reply(builder.finish_reason)
        self._annotate(reply.finish_reason)
        return reply

    def _failed(self, error: ModelError) -> ModelError:
        error.partial = self._builder.partial()
        error.retryable &= not self._emitted_text
        if not error.retryable and error.partial is not None:
            self._annotate("error")
        return error

    def _annotate(self, reason: str) -> None:
        builder = self._builder
        attributes: dict[str, Json] = {"gen_ai.response.finish_reasons": [reason]}
        if isinstance(builder.id, str):
            attributes["gen_ai.response.id"] = builder.id
        if isinstance(builder.model, str):
            attributes["gen_ai.response.model"] = builder.model
        if builder.usage is not None:
            attributes["gen_ai.usage.input_tokens"] = builder.usage.input_tokens
            attributes["gen_ai.usage.output_tokens"] = builder.usage.output_tokens
        annotate(**attributes)

    async def _stream(self, exchange: Exchange) -> None:
        self._service.refuse_redirect(exchange.response)
        kind = exchange.response.headers.get("content-type", "")
        if "json" in kind or "html" in kind:  # it does not stream
            await self._add_event((await exchange.aread()).content, whole=True)
            return
        try:
            await self._read_events(exchange)
        except (TransportError, RequestTimeoutError):
            if not self._builder.finish_reason:  # after that, only the usage can be lost
                raise

    async def _read_events(self, exchange: Exchange) -> None:
        reader = EventReader()
        async for chunk in exchange:
            for data in reader.feed(chunk):
                if data == b"[DONE]":
                    with anyio.move_on_after(_CLOSE_WAIT):
                        await anext(exchange, None)
                    return
                await self._add_event(data)
        for data in reader.finish():
            with suppress(Malformed):  # cut short, which the missing finish reason will show
                await self._add_event(data)

    async def _add_event(self, data: bytes, *, whole: bool = False) -> None:
        if isinstance(data, ErrorData):
            text = data[:LARGEST_REPORT].decode(errors="replace")
            report: Json = text
            with suppress(ValueError, RecursionError):
                report = json.loads(text)
            raise Reported(report)
        if text := self._builder.add(decode(data), whole=whole):
            self._emitted_text = True
            await aemit(text, type="delta")
