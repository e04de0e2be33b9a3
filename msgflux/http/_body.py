"""Decompresses a body within a size cap. httpx's decoders inflate a chunk whole, however large."""

import zlib

import httpx

from msgflux.http._errors import DecodingError, ResponseTooLargeError, describe

_GZIP = zlib.MAX_WBITS | 16
_MAX_LAYERS = 4


class _Inflater:
    """Undoes one layer of gzip or deflate."""

    def __init__(self, gzip: bool) -> None:
        self._gzip = gzip
        self._head = b""
        self._zlib: zlib._Decompress | None = None
        self.size = 0

    @property
    def unfinished(self) -> bool:
        return bool(self._head) if self._zlib is None else not self._zlib.eof

    def feed(self, data: bytes, cap: int) -> bytes:
        """Stops one byte past the cap."""
        parts = []
        while data and self.size <= cap:
            if self._zlib is None or self._zlib.eof:
                data, self._head = self._head + data, b""
                if len(data) < 2:
                    self._head = data
                    break
                if self._zlib is not None and not (self._gzip and data.startswith(b"\x1f\x8b")):
                    break  # padding after the end, not another gzip member
                self._zlib = zlib.decompressobj(_GZIP if self._gzip else _deflate_bits(data))
            parts.append(self._zlib.decompress(data, cap - self.size + 1))
            self.size += len(parts[-1])
            data = self._zlib.unused_data
        return b"".join(parts)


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

    def feed(self, data: bytes) -> bytes:
        self._received += len(data)
        self.check(self._received)
        if self._names and (len(self._names) > _MAX_LAYERS or {"br", "zstd"} & {*self._names}):
            raise self._undecodable("only gzip and deflate are read, in at most four layers")
        for layer in self._layers:
            try:
                data = layer.feed(data, self._cap)
            except zlib.error as error:
                raise self._undecodable(str(error)) from None
            self.check(layer.size)
        return data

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
