"""One request, from its place in the queue to the last byte of its answer."""

import datetime as dt
import io
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Self, TypeVar

import anyio
import anyio.lowlevel
import httpx

from msgflux.bridge.internal import Ticket
from msgflux.http._body import Body
from msgflux.http._errors import (
    DecodingError,
    RequestTimeoutError,
    ResponseTooLargeError,
    describe,
    status_error,
    transport_error,
)
from msgflux.http._pool import IdleStack, Pool
from msgflux.http._transports import PooledTransport
from msgflux.nn.internal import note_success
from msgflux.runtime import annotate

T = TypeVar("T")

_TURN = 0.005  # the seconds for which reading a body may keep the loop to itself
_QUEUED = "waiting for a free connection. Raise max_connections or timeout, or send less"
_SENDING = "connecting or waiting for an answer. Check the server, or raise timeout"
_READING = "reading the answer. Ask for less, or raise timeout"


class Exchange:
    """Either `await fetch()`, or enter it and iterate over the chunks of the body.

    Entering sends the request, and raises on a 4xx or 5xx status.

    No cancel scope spans the block, so it may await and yield freely. The deadline runs on
    meanwhile, and the next read meets it.

    Attributes:
        response: The status and headers, once entered. Do not read its body: httpx would
            decompress it with no cap.
    """

    response: httpx.Response

    def __init__(self, pool: Pool, request: httpx.Request, timeout: float, cap: int) -> None:
        self._pool = pool
        self._request = request
        self._timeout = timeout
        self._cap = cap
        self._deadline = anyio.current_time() + timeout
        self._stage = _QUEUED
        self._ticket = Ticket(pool.permits)
        self._taken: tuple[IdleStack, PooledTransport] | None = None
        self._chunks: AsyncIterator[bytes] | None = None
        self._pieces: Iterator[bytes] = iter(())
        self._turn_ends = 0.0
        self._complete = False

    async def fetch(self) -> httpx.Response:
        async with self:
            return await self.aread()

    async def __aenter__(self) -> Self:
        try:
            await self._within_deadline(self._open)
        except BaseException:
            await self._release()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._release()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if chunk := await self._within_deadline(self._next):
            return chunk
        raise StopAsyncIteration

    async def aread(self) -> httpx.Response:
        """The response with its whole body."""
        return await self._within_deadline(self._read)

    async def _within_deadline(self, step: Callable[[], Awaitable[T]]) -> T:
        """Run a step within the deadline, and raise its failures as ours."""
        try:
            if anyio.current_time() < self._deadline:
                with anyio.CancelScope(deadline=self._deadline):
                    return await step()
        except httpx.TransportError as error:
            # Without its cause, which may quote a header.
            raise transport_error(error, self._request) from None
        except ssl.SSLError as error:  # after the handshake, httpx on asyncio lets these through
            raise transport_error(httpx.ReadError(str(error)), self._request) from None
        raise RequestTimeoutError(
            f"{describe(self._request)} passed its deadline of {self._timeout:g} s while "
            f"{self._stage}.",
            request=self._request,
            retryable=True,
            in_doubt=self._stage != _QUEUED and not (self._taken and self._taken[1].connecting),
        )

    async def _open(self) -> None:
        request = self._request
        await self._ticket.acquire()
        self._stage, self._started = _SENDING, time.perf_counter()
        if self._pool.transport is None:
            self._taken = await self._pool.take()
            response = await self._taken[1].send(request)
        else:
            response = await self._pool.transport.handle_async_request(request)
        self._stage, self.response = _READING, response
        if response.is_success:
            note_success()
        # The caller keeps the response, and must get no hold on a socket that others will use.
        self._on_socket = response.extensions.pop("network_stream", None) is not None
        if response.is_stream_consumed:  # a mock's, which is decompressed already
            self._chunks, encoding = aiter(httpx.ByteStream(response.content)), ""
        else:
            assert isinstance(response.stream, httpx.AsyncByteStream)
            self._chunks = aiter(response.stream)
            encoding = response.headers.get("content-encoding", "")
        self._body = Body(request, encoding, self._cap)
        self._turn_ends = time.perf_counter() + _TURN
        annotate(**{"http.response.status_code": response.status_code})
        if response.status_code >= 400:
            content = io.BytesIO()
            # The status says more than a fault in the body that explains it.
            with suppress(ResponseTooLargeError, DecodingError, httpx.TransportError, ssl.SSLError):
                while chunk := await self._next():
                    content.write(chunk)
            raise status_error(self._response_with(content.getvalue()))
        length = response.headers.get("content-length", "")
        if length.isdecimal() and request.method != "HEAD" and response.status_code != 304:
            self._body.check(int(length))

    async def _next(self) -> bytes:
        """The next part of the content, or nothing at its end."""
        while self._chunks is not None and not self._complete:
            # A small body can take long to decode, with no read in which the deadline could act.
            if time.perf_counter() > self._turn_ends:
                await anyio.lowlevel.checkpoint()
                self._turn_ends = time.perf_counter() + _TURN
            if piece := next(self._pieces, None):
                return piece
            if piece is not None:
                continue
            if (raw := await anext(self._chunks, None)) is None:
                self._complete = True
                self._body.finish()
            else:
                self._pieces = self._body.feed(raw)
        return b""

    async def _read(self) -> httpx.Response:
        content = io.BytesIO()  # joining a list of parts would take twice the memory
        while chunk := await self._next():
            content.write(chunk)
        return self._response_with(content.getvalue())

    def _response_with(self, content: bytes) -> httpx.Response:
        """A closed copy of the response, with this content, which is decompressed already."""
        response = httpx.Response(
            self.response.status_code,
            stream=httpx.ByteStream(content),
            request=self._request,
            extensions=self.response.extensions,
        )
        response.read()  # before it has a Content-Encoding, or httpx would decompress again
        response.headers = self.response.headers
        response.elapsed = dt.timedelta(seconds=time.perf_counter() - self._started)
        return response

    async def _release(self) -> None:
        taken, self._taken = self._taken, None
        reusable = False
        try:
            if self._chunks is not None:
                with anyio.CancelScope(shield=True):
                    await self._close_response(self._chunks)
                reusable = self._complete
        finally:
            try:
                if taken is not None:
                    stack, transport = taken
                    await (stack.push(transport) if reusable else transport.aclose())
            finally:
                self._ticket.release()

    async def _close_response(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = None
        if not self.response.is_closed:
            await self.response.aclose()
        if self._complete:
            return
        if self._on_socket:
            # httpx nests generators, and closing the outer one leaves the rest to the collector,
            # of which trio warns. A read that fails unwinds them all.
            with suppress(Exception), anyio.CancelScope() as scope:
                scope.cancel()
                async for _ in chunks:
                    pass
        elif isinstance(chunks, AsyncGenerator):
            await chunks.aclose()
