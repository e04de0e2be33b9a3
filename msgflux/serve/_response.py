"""A call, streamed to a web client."""

import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context

import anyio
import numpy as np
from pydantic_core import to_jsonable_python
from starlette.background import BackgroundTask
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from msgflux.autodiff import Tensor
from msgflux.basics.internal import positive
from msgflux.errors import UsageError
from msgflux.nn.internal import Tasks
from msgflux.runtime import astream
from msgflux.runtime.internal import INNER_DELTA, drop_inner_deltas, log_failure, next_event
from msgflux.serve._withheld import checked_events, is_sent, without_reasoning

# A client takes either name for the end of the stream, so the call's own events cannot have them.
_RENAMED = {"result": "emitted-result", "error": "emitted-error"}

# A client gets an id before the call starts, so it does not repeat one that was cut in silence.
# Firefox takes an id only from an event with data. A browser ignores an event that no one listens
# to, but other clients may not.
_OPENING = b"id: 0\n\n"
_BROWSERS_OPENING = b"id: 0\nevent: stream-opened\ndata: null\n\n"


class EventStreamResponse(Response):
    """Runs a call, and sends what it emits as server-sent events.

    Each event's name is its type, and its data is one line of JSON. The last is `result`, with
    what the call returned, or `error`, with only the exception's class: `{"type": "ValueError"}`.
    Its type and the lines that raised it are logged on the `msgflux` logger.

    An agent's inner workings are sent only if `events` names them. A `Reply`, a `Message` or a
    `ToolCall` is sent without its `extra` fields, where reasoning is, but for `refusal`.

    The call starts when the response is sent, in the context in which the response was made. It
    is cancelled as soon as the client disconnects. Events have ids, and a request with a
    `Last-Event-ID` header gets a 204 and runs nothing, so a browser does not repeat the call.

    Args:
        fn: A module, or any callable. For keyword arguments, pass `partial(module.acall, ...)`.
        *args: The positional arguments for `fn`.
        events: What to send besides the answer and your own events. Any of `"tool_call"`, with a
            tool's arguments; `"tool_result"`; and `"inner_delta"`, the deltas from inside an
            agent's tools and instructions, such as the text of an agent that is a tool.
        headers: Added to, or in place of, the headers that turn off caching and proxy buffering.
        ping: After this many seconds of silence a comment is sent, to keep the connection open.
        status_code: The HTTP status. It is sent before the call starts, so no failure changes it.
        background: Runs once the call has stopped, even if it failed or the client left. It also
            runs after a 204, so that it can release what the endpoint took.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        fn: Callable[..., object],
        /,
        *args: object,
        events: Iterable[str] = (),
        headers: Mapping[str, str] | None = None,
        ping: float = 15,
        status_code: int = 200,  # FastAPI reads this default to describe a `response_class`
        background: BackgroundTask | None = None,
    ) -> None:
        self._asked_for = checked_events(events)
        self._ids = itertools.count(1)
        self._ping = positive("ping", ping)
        self._stream = astream(fn, *args)
        if INNER_DELTA not in self._asked_for:
            drop_inner_deltas(self._stream)
        self._context = copy_context()
        self.status_code = status_code
        self.background = background
        self.init_headers(headers)
        self.headers.setdefault("Cache-Control", "no-store")
        self.headers.setdefault("X-Accel-Buffering", "no")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve the response, as an ASGI application."""

        async def cancel_on_disconnect() -> None:
            # From ASGI 2.4 on `send` also reports a lost client, but only once there is an event.
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel()

        async def send_or_cancel(message: Message) -> None:
            try:
                await send(message)
            except OSError:
                tasks.cancel()
                await anyio.sleep_forever()

        async def respond() -> None:
            await self._respond(Headers(raw=list(scope.get("headers", ()))), send_or_cancel)
            tasks.cancel()

        async with Tasks("task") as tasks:
            tasks.start(None, cancel_on_disconnect)
            self._context.run(tasks.start, None, respond)  # a task inherits its starter's context
        if self.background is not None:
            await self.background()

    async def _respond(self, request: Headers, send: Send) -> None:
        is_reconnection = bool(request.get("Last-Event-ID"))
        status = 204 if is_reconnection else self.status_code  # after a 204, a browser asks no more
        await send({"type": "http.response.start", "status": status, "headers": self.raw_headers})
        if is_reconnection:
            await send(_body(b"", more=False))
            return
        is_browser = self.media_type in request.get("Accept", "")
        await send(_body(_BROWSERS_OPENING if is_browser else _OPENING, more=True))
        async with self._stream:
            more = True
            while more:
                chunk, more = await self._next_chunk()
                await send(_body(chunk, more=more))

    async def _next_chunk(self) -> tuple[bytes, bool]:
        """What to send, and whether more will follow."""
        try:
            with anyio.move_on_after(self._ping):
                while (event := await next_event(self._stream)) is not None:
                    if is_sent(event, self._asked_for):
                        return self._encode(_RENAMED.get(event.type, event.type), event.data), True
                return self._encode("result", self._stream.result), False
        except Exception as error:
            log_failure("A streamed call failed, and its client gets an error event")
            return self._encode("error", {"type": type(error).__name__}), False
        return b": ping\n\n", True

    def _encode(self, type: str, data: object) -> bytes:
        text = _as_json(without_reasoning(data))
        return f"id: {next(self._ids)}\nevent: {type}\ndata: {text}\n\n".encode()


def _body(chunk: bytes, *, more: bool) -> Message:
    return {"type": "http.response.body", "body": chunk, "more_body": more}


def _as_json(data: object) -> str:
    """JSON in ASCII, so no client can find a line break in it."""
    text = json.dumps(to_jsonable_python(data, bytes_mode="base64", fallback=_array_to_list))
    if "NaN" in text or "Infinity" in text:  # JSON has neither, and browsers refuse them
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    return text


def _array_to_list(value: object) -> object:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return value.tolist()
    raise UsageError(
        f"A value of type {type(value).__name__} cannot be sent as JSON. Emit and return plain "
        "data, dataclasses, pydantic models, arrays or tensors."
    )
