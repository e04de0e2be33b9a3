"""Decompresses a body within a size cap. httpx's decoders inflate a chunk whole, however large."""

import zlib
from collections.abc import Iterable, Iterator

import httpx

from msgflux.http._errors import DecodingError, ResponseTooLargeError, describe

_GZIP = zlib.MAX_WBITS | 16
_MAX_LAYERS = 4
_MAX_MEMBERS = 100_000  # each costs time, though it may add nothing to the size
_PIECE = 2**16
_STEP = 2**13  # at the end of each gzip member, zlib copies what is left of its input


def _cut(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))


class _Inflater:
    """Undoes one layer of gzip or deflate."""

    def __init__(self, gzip: bool) -> None:
        self._gzip = gzip
        self._head = b""
        self._zlib: zlib._Decompress | None = None
        self._members = 0
        self._in_padding = False
        self.size = 0

    @property
    def unfinished(self) -> bool:
        return bool(self._head) if self._zlib is None else not self._zlib.eof

    def feed(self, data: bytes) -> Iterator[bytes]:
        """The content, in pieces that each take little work. Some are empty."""
        if self._zlib is None or self._zlib.eof:
            data, self._head = self._head + data, b""
        while (stream := self._stream_for(data)) is not None:
            piece = stream.decompress(data, _PIECE)
            self.size += len(piece)
            yield piece
            data = stream.unused_data if stream.eof else stream.unconsumed_tail
            if not data and len(piece) < _PIECE:
                return

    def _stream_for(self, data: bytes) -> "zlib._Decompress | None":
        """The stream that goes on with this data, or begins with it."""
        if self._zlib is not None and not self._zlib.eof:
            return self._zlib
        if len(data) < 2:
            self._head = data
            return None
        if self._zlib is not None and not (self._gzip and data.startswith(b"\x1f\x8b")):
            self._in_padding = True
        if self._in_padding:
            return None
        self._members += 1
        if self._members > _MAX_MEMBERS:
            raise zlib.error(f"it has over {_MAX_MEMBERS:,} gzip members")
        self._zlib = zlib.decompressobj(_GZIP if self._gzip else _deflate_bits(data))
        return self._zlib


def _deflate_bits(head: bytes) -> int:
    """Servers send deflate both with its zlib wrapper and without."""
    wrapped = head[0] & 0x0F == zlib.DEFLATED and int.from_bytes(head[:2]) % 31 == 0
    return zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS


class Body:
    """Turns the chunks that arrive into those of the content, and keeps both within the cap."""

    def __init__(self, request: httpx.Request, encoding: str, cap: int) -> None:
        self._request = request
        self._cap = cap
        self._names = [name.strip() for name in encoding.lower().split(",")] if encoding else []
        self._layers = [
            _Inflater(name != "deflate")
            for name in reversed(self._names[: _MAX_LAYERS + 1])
            if name in ("gzip", "x-gzip", "deflate")
        ]
        self._received = 0

    def check(self, size: int) -> None:
        if size > self._cap:
            raise ResponseTooLargeError(
                f"The answer to {describe(self._request)} is larger than {self._cap:,} bytes. "
                "Ask for less, or raise max_response_bytes.",
                request=self._request,
            )

    def feed(self, data: bytes) -> Iterator[bytes]:
        """The content in short pieces, some of them empty, between which the caller can pause."""
        self._received += len(data)
        self.check(self._received)
        if self._names and (len(self._names) > _MAX_LAYERS or {"br", "zstd"} & {*self._names}):
            raise self._undecodable("only gzip and deflate are read, in at most four layers")
        pieces = _cut(data, _PIECE)
        for layer in self._layers:
            pieces = self._through(layer, pieces)
        return pieces

    def _through(self, layer: _Inflater, pieces: Iterable[bytes]) -> Iterator[bytes]:
        try:
            for piece in pieces:
                for step in _cut(piece, _STEP):
                    for inflated in layer.feed(step):
                        self.check(layer.size)
                        yield inflated
                yield b""
        except zlib.error as error:
            raise self._undecodable(str(error)) from None

    def finish(self) -> None:
        for layer in self._layers:
            if layer.unfinished:
                raise self._undecodable("it ends too soon")

    def _undecodable(self, reason: str) -> DecodingError:
        return DecodingError(
            f"The answer to {describe(self._request)} cannot be decompressed ({reason}). "
            'Ask for it plain, with headers={"Accept-Encoding": "identity"}.',
            request=self._request,
        )
