"""One request through pydantic-ai, streamed or whole, and how it fails."""

from typing import Any, cast

import anyio
from pydantic_ai import direct, exceptions
from pydantic_ai.messages import (
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from msgflux.basics.internal import Json
from msgflux.bridge.internal import run_in_background
from msgflux.errors import MsgfluxError
from msgflux.http.internal import port_of
from msgflux.models._answers import UNSUPPORTED, Request
from msgflux.models._attributes import annotate_answer
from msgflux.models._errors import ErrorReport, ModelConnectionError, ModelError, ModelTimeoutError
from msgflux.models._messages import Reply
from msgflux.models._provider_client import ProviderClient, address_of, kinds_of
from msgflux.models._provider_messages import read_response, reason_of, stated_reason, write_history
from msgflux.runtime import aemit, annotate
from msgflux.runtime.internal import is_listening

_CHECK_NETWORK = "Check the network, any proxy and any base_url."


async def attempt(client: ProviderClient, request: Request) -> Reply:
    async def run() -> Reply:
        async with client.opened() as model:
            return await _Attempt(client, model).run(request)

    return await run_in_background(run)


class _Attempt:
    def __init__(self, client: ProviderClient, model: Model) -> None:
        self._client, self._model = client, model
        self._stream: StreamedResponse | None = None
        self._emitted_text = False

    async def run(self, request: Request) -> Reply:
        client, address = self._client, address_of(self._model)
        if address.host:
            annotate(**{"server.address": address.host, "server.port": port_of(address)})
        try:
            with anyio.fail_after(client.timeout):
                response = await self._fetch(request)
        except TimeoutError:
            message = f"{client} did not finish in {client.timeout} s. Raise its timeout."
            raise self._failed(ModelTimeoutError(message, retryable=True)) from None
        except exceptions.ContentFilterError:
            response = self._so_far("content_filter")
        except exceptions.OutputTokenLimitExceeded:
            response = self._so_far("length")
        except (MsgfluxError, Warning):
            raise
        except Exception as error:  # on a strange answer, an SDK may raise anything
            raise self._failed(self._model_error(error)) from None
        if response.state == "suspended":
            message = f"{client} paused its answer. Turn off background mode and server tools."
            raise self._failed(ModelError(message), response)
        if reason_of(response) == "error":
            reason = client.refusals.quote(stated_reason(response)) or "error"
            message = (
                f"{client} stopped with the finish reason {reason!r}. Try later, or add another "
                "model with nn.Fallback."
            )
            raise self._failed(ModelError(message, retryable=True), response)
        is_blank = not (response.parts or response.finish_reason)
        if is_blank or response.state != "complete":
            kind = ModelError if response.finish_reason else ModelConnectionError
            message = f"{client} stopped before its answer was whole. {_CHECK_NETWORK}"
            raise self._failed(kind(message, retryable=True), response)
        return self._reply(response)

    async def _fetch(self, request: Request) -> ModelResponse:
        model, history = self._model, write_history(request.messages, self._model)
        options: dict[str, Any] = {
            "model_settings": self._settings(),
            "model_request_parameters": self._parameters(request),
            "instrument": False,  # our own span counts the tokens
        }
        if not is_listening():
            return await direct.model_request(model, history, **options)
        async with direct.model_request_stream(model, history, **options) as stream:
            self._stream = stream
            async for event in stream:
                if text := _text_of(event):
                    self._emitted_text = True
                    await aemit(text, type="delta")
            streamed = stream.get()
        if _lost_ending(streamed, model):
            streamed.finish_reason, streamed.state = None, "incomplete"
            return streamed
        if not _lost_arguments(streamed, model):
            return streamed
        whole = await direct.model_request(model, history, **options)
        whole.usage += streamed.usage
        return whole

    def _settings(self) -> ModelSettings:
        """The SDK must neither retry nor give up before we do."""
        ours = {"max_retries": 0, "timeout": self._client.timeout or 10**6}
        kept = {k: v for k, v in ours.items() if k not in self._model.unsupported_settings}
        return cast(ModelSettings, {**self._client.settings, **kept})

    def _parameters(self, request: Request) -> ModelRequestParameters:
        tools = [
            ToolDefinition(
                name=tool.name,
                description=tool.description or None,
                parameters_json_schema=tool.parameters,
            )
            for tool in request.tools
        ]
        if request.schema is None or not self._model.profile.get("supports_json_schema_output"):
            return ModelRequestParameters(function_tools=tools)
        output = OutputObjectDefinition(request.schema, name="output")
        return ModelRequestParameters(output_mode="native", output_object=output)

    def _so_far(self, reason: Any) -> ModelResponse:
        response = ModelResponse([]) if self._stream is None else self._stream.get()
        response.finish_reason, response.state = reason, "complete"
        return response

    def _reply(self, response: ModelResponse) -> Reply:
        reply = read_response(response, self._model)
        usage = reply.usage if reply.usage.total_tokens else None
        annotate_answer(
            reply.finish_reason, usage, response.provider_response_id, response.model_name
        )
        return reply

    def _failed(self, error: ModelError, response: ModelResponse | None = None) -> ModelError:
        response = response or self._so_far("error")
        error.retryable &= not self._emitted_text
        if response.parts:
            response.finish_reason = "error"
            error.partial = self._reply(response)
        return error

    def _model_error(self, error: Exception) -> ModelError:
        client, refusals = self._client, self._client.refusals
        status = getattr(error, "status_code", None)
        if isinstance(error, exceptions.UserError):
            reason = refusals.quote(str(error))
            return ModelError(f"{client} cannot take this request: {reason}", code=UNSUPPORTED)
        if status is None and isinstance(error, _LOST):
            is_late = isinstance(
                error, exceptions.ModelTimeoutError | exceptions.ModelRequestTimeout
            )
            reason = refusals.quote(str(error)).rstrip(".")
            kind = ModelTimeoutError if is_late else ModelConnectionError
            return kind(f"{client} failed: {reason}. {_CHECK_NETWORK}", retryable=True)
        body = cast(Json, getattr(error, "body", None))
        code = getattr(error, "provider_error_code", None)
        if status is None and not (code or getattr(error, "in_stream", False)):
            reason = refusals.quote(f"{type(error).__name__}: {error}").rstrip(".")
            return ModelError(f"{client} gave no readable answer ({reason}). {_CHECK_NETWORK}")
        report = ErrorReport.from_json(body or {"message": str(error), "code": code})
        status = status if status and status >= 300 else report.status  # not a stream's 200
        failure = refusals.error(report, status, getattr(error, "headers", None))
        failure.retry_after = getattr(error, "retry_after", None)
        return failure


_LOST = (
    exceptions.ModelConnectionError,
    exceptions.ModelRequestTimeout,
    exceptions.ModelEmptyResponseError,
)


def _lost_ending(response: ModelResponse, model: Model) -> bool:
    """pydantic-ai takes a chat completion's stream for whole wherever it ends."""
    kinds = kinds_of(model)
    if "OpenAIChatModel" not in kinds or "SnowflakeModel" in kinds:  # which never states a reason
        return False
    return not stated_reason(response) and response.finish_reason != "content_filter"


def _lost_arguments(response: ModelResponse, model: Model) -> bool:
    """llama.cpp streams a call of the Responses API with no id, so pydantic-ai cannot fill it."""
    calls = response.tool_calls if "OpenAIResponsesModel" in kinds_of(model) else ()
    return any(call.id is None and not call.args for call in calls)


def _text_of(event: ModelResponseStreamEvent) -> str:
    match event:
        case PartStartEvent(part=TextPart(content=text)):
            return text
        case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
            return text
    return ""
