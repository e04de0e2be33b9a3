"""A call, streamed to a web client."""

import json
from collections.abc import Callable, Mapping
from contextvars import copy_context

import anyio
import numpy as np
from pydantic_core import to_jsonable_python
from starlette.background import BackgroundTask
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from msgflux.autodiff import Tensor
from msgflux.basics.internal import positive
from msgflux.errors import UsageError
from msgflux.nn.internal import Tasks
from msgflux.runtime import astream
from msgflux.runtime.internal import log_failure

# A client takes either name for the end of the stream, so the call's own events cannot have them.
_RENAMED = {"result": "emitted-result", "error": "emitted-error"}


class EventStreamResponse(Response):
    """Runs a call, and sends what it emits as server-sent events.

    Each event's name is its type, and its data is one line of JSON. The last is `result`, with
    what the call returned, or `error`, with only the exception's class: `{"type": "ValueError"}`.
    Its type and the lines that raised it are logged on the `msgflux` logger.

    The call starts when the response is sent, in the context in which the response was made. It
    is cancelled as soon as the client disconnects.

    Args:
        fn: A module, or any callable. For keyword arguments, pass `partial(module.acall, ...)`.
        *args: The positional arguments for `fn`.
        headers: Added to, or in place of, the headers that turn off caching and proxy buffering.
        ping: After this many seconds of silence a comment is sent, to keep the connection open.
        status_code: The HTTP status. It is sent before the call starts, so no failure changes it.
        background: Runs once the call has stopped, even if it failed or the client left.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        fn: Callable[..., object],
        /,
        *args: object,
        headers: Mapping[str, str] | None = None,
        ping: float = 15,
        status_code: int = 200,  # FastAPI reads this default to describe a `response_class`
        background: BackgroundTask | None = None,
    ) -> None:
        self._ping = positive("ping", ping)
        self._stream = astream(fn, *args)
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
            await self._respond(send_or_cancel)
            tasks.cancel()

        async with Tasks("task") as tasks:
            tasks.start(None, cancel_on_disconnect)
            self._context.run(tasks.start, None, respond)  # a task inherits its starter's context
        if self.background is not None:
            await self.background()

    async def _respond(self, send: Send) -> None:
        status, headers = self.status_code, self.raw_headers
        await send({"type": "http.response.start", "status": status, "headers": headers})
        async with self._stream:
            more = True
            while more:
                body, more = await self._next_chunk()
                await send({"type": "http.response.body", "body": body, "more_body": more})

    async def _next_chunk(self) -> tuple[bytes, bool]:
        """What to send, and whether more will follow."""
        try:
            with anyio.move_on_after(self._ping):
                event = await anext(self._stream, None)
                if event is None:
                    return _encode_event("result", self._stream.result), False
                return _encode_event(_RENAMED.get(event.type, event.type), event.data), True
        except Exception as error:
            log_failure("A streamed call failed, and its client gets an error event")
            return _encode_event("error", {"type": type(error).__name__}), False
        return b": ping\n\n", True


def _encode_event(type: str, data: object) -> bytes:
    """One event. Its data is JSON in ASCII, so no client can find a line break in it."""
    text = json.dumps(to_jsonable_python(data, bytes_mode="base64", fallback=_array_to_list))
    if "NaN" in text or "Infinity" in text:  # JSON has neither, and browsers refuse them
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    return f"event: {type}\ndata: {text}\n\n".encode()


def _array_to_list(value: object) -> object:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return value.tolist()
    raise UsageError(
        f"A value of type {type(value).__name__} cannot be sent as JSON. Emit and return plain "
        "data, dataclasses, pydantic models, arrays or tensors."
    )
