"""Reads server-sent events, however their bytes are cut up."""

from codecs import BOM_UTF8

from msgflux.models._errors import TooLarge

_LARGEST_EVENT = 32 * 2**20


class EventReader:
    """Gives each event's data. It splits bytes, since text would also split at U+2028."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False
        self._is_error = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of the events that this chunk completes."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events: list[bytes] = []
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if piece.endswith((b"\n", b"\r")):
                line = bytes(self._line).rstrip(b"\r\n").removeprefix(BOM_UTF8)
                self._line.clear()
                if line:
                    self._field(line)
                else:
                    self._dispatch(events)
        if len(self._data) + len(self._line) > _LARGEST_EVENT:
            raise TooLarge(f"an event of over {_LARGEST_EVENT // 2**20} MiB")
        return events

    def finish(self) -> list[bytes]:
        """An event that the stream ended without closing. It may be cut short."""
        return self.feed(b"\n\n\n")

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name in (b"data", b"error"):  # some versions of llama.cpp send the latter
            self._data += value + b"\n"
        if name == b"error" or (name, value) == (b"event", b"error"):
            self._is_error = True

    def _dispatch(self, events: list[bytes]) -> None:
        if data := bytes(self._data).strip():
            events.append(ErrorData(data) if self._is_error else data)
        self._data.clear()
        self._is_error = False


class ErrorData(bytes):
    """The data of an event that is marked as an error."""
