"""One request for a chat completion, streamed or whole."""

import json
from contextlib import suppress

import anyio

from msgflux.basics.internal import Json
from msgflux.http import RequestTimeoutError, TransportError
from msgflux.http.internal import Exchange
from msgflux.models._attributes import annotate_answer
from msgflux.models._errors import (
    LARGEST_REPORT,
    Malformed,
    ModelConnectionError,
    ModelError,
    Reported,
)
from msgflux.models._messages import Reply
from msgflux.models._refused_calls import refused_call
from msgflux.models._reply_builder import ReplyBuilder
from msgflux.models._service import Service, report_in
from msgflux.models._sources import with_source
from msgflux.models._sse import ErrorData, EventReader
from msgflux.models._wire import decode
from msgflux.runtime import aemit

_DONE = b"[DONE]"
_CLOSE_WAIT = 0.25  # seconds to wait for a finished stream to close, so as to keep its connection


class Attempt:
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
            report = report_in(error)
            if not (report and (completion := refused_call(report))):
                raise self._failed(service.model_error(error)) from None
            builder.add(completion, whole=True)
        if not builder.finish_reason:
            message = (
                f"{service} ended its stream without a finish reason. Check the server's log and "
                "any proxy's timeout. What had arrived is in error.partial."
            )
            raise self._failed(ModelConnectionError(message, retryable=True))
        reply = with_source(builder.reply(builder.finish_reason), service.source)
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
        annotate_answer(reason, builder.usage, builder.id, builder.model)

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
                if data == _DONE:
                    self._builder.end()
                    with anyio.move_on_after(_CLOSE_WAIT):
                        await anext(exchange, None)
                    return
                await self._add_event(data)
        for data in reader.finish():
            if data == _DONE:
                self._builder.end()
                return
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
