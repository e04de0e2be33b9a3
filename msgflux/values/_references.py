"""A file holds a repeated value once, and refers to it after that."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from msgflux.basics.internal import Json
from msgflux.errors import TapeError
from msgflux.values._pool import SMALL

SHARED = "shared"
MAX_SLICED = 20_000_000  # items in all the slices of a file; each takes memory when it is read
_SCALAR = 4  # characters
_RUN = 8  # fewer items than this are not written as a slice


@dataclass(slots=True)
class _Written:
    """A value, and where its first copy stands in the output."""

    value: Any
    holder: Any
    slot: int | str
    id: int | None = None


class Packer:
    """Finds repeats by identity, as a `Pool` and an `Unpacker` leave them.

    A value gets its id only when it is met again, so no output is final until all is packed.
    """

    def __init__(self) -> None:
        self._written: dict[int, _Written] = {}  # by the identity of the value
        self._starts: dict[int, tuple[_Written, int]] = {}  # by that of an item: a list, an index
        self._sizes: dict[int, int] = {}  # by the identity of a container
        self._ids = self._sliced = 0

    def pack(self, values: dict[str, Any]) -> dict[str, Any]:
        """A copy of an entry's values."""
        packed = dict(values)
        for name in packed:
            self._pack(packed, name)
        return packed

    def size_of(self, value: Any) -> int:
        """Roughly its characters, with every repeat written out. It must outlive the packer."""
        if not isinstance(value, list | dict):
            return _SCALAR + len(value) if isinstance(value, str) else _SCALAR
        if (size := self._sizes.get(id(value))) is None:
            size = _SCALAR + sum(map(self.size_of, value))
            if isinstance(value, dict):
                size += sum(map(self.size_of, value.values()))
                size += SMALL * (value.get("$") == SHARED)  # so that `_fields` sees it
            self._sizes[id(value)] = size
        return size

    def _pack(self, holder: Any, slot: int | str) -> None:
        value = holder[slot]
        if (written := self._written.get(id(value))) is not None:
            holder[slot] = self._reference(written)
        elif self.size_of(value) >= SMALL:
            written = _Written(value, holder, slot)
            if isinstance(value, list):
                holder[slot] = self._items(value)
                for index in reversed(range(0, len(value) - _RUN + 1, _RUN)):
                    self._starts[id(value[index])] = written, index
            elif isinstance(value, dict):
                holder[slot] = self._fields(value)
            self._written[id(value)] = written

    def _fields(self, value: dict[str, Any]) -> dict[str, Any]:
        fields = self.pack(value)
        if value.get("$") == SHARED:  # an object with a field of that name must not pass for one
            self._reference(_Written(SHARED, fields, "$"))
        return fields

    def _items(self, value: list[Any]) -> list[Any]:
        items: list[Any] = []
        at = 0
        while at < len(value):
            source, start = self._starts.get(id(value[at]), (None, 0))
            run = 0 if source is None else _shared_run(source.value, start, value, at)
            if source is not None and _RUN <= run <= MAX_SLICED - self._sliced:
                items.append({**self._reference(source), "slice": [start, start + run]})
                at, self._sliced = at + run, self._sliced + run
            else:
                items.append(value[at])
                self._pack(items, len(items) - 1)
                at += 1
        return items

    def _reference(self, written: _Written) -> dict[str, Json]:
        if written.id is None:
            written.id = self._ids = self._ids + 1
            holder, slot = written.holder, written.slot
            holder[slot] = {"$": SHARED, "id": written.id, "value": holder[slot]}
        return {"$": SHARED, "id": written.id}


def _shared_run(source: list[Any], start: int, items: list[Any], at: int) -> int:
    run, most = 0, min(len(source) - start, len(items) - at)
    while run < most and source[start + run] is items[at + run]:
        run += 1
    return run


class Unpacked(NamedTuple):
    """A value, and how large it would be if it were written out.

    Attributes:
        size: Its items and the characters of its texts.
        depth: How deep its containers nest.
        items: For a list, the same of each item.
    """

    value: Any
    size: int
    depth: int = 0
    items: list["Unpacked"] | None = None


class Unpacker:
    """Reads the references of one file, in its order."""

    def __init__(self) -> None:
        self._known: dict[int, Unpacked] = {}
        self._sliced = 0

    def unpack(self, data: Any) -> Unpacked:
        if type(data) is list:
            items: list[Unpacked] = []
            for item in data:
                is_slice = type(item) is dict and item.get("$") == SHARED and "slice" in item
                items += self._slice(item) if is_slice else [self.unpack(item)]
            return Unpacked([item.value for item in items], *_extent(items), items)
        if type(data) is not dict:
            return Unpacked(data, 1 + len(data) if type(data) is str else 1)
        if data.get("$") != SHARED:
            items = [*map(self.unpack, data.values())]
            fields = {name: item.value for name, item in zip(data, items, strict=True)}
            return Unpacked(fields, *_extent(items))
        if "value" in data and type(data.get("id")) is int:
            self._known[data["id"]] = self.unpack(data["value"])
        return self._find(data)

    def _find(self, reference: dict[str, Any]) -> Unpacked:
        if type(reference.get("id")) is not int or reference["id"] not in self._known:
            raise TapeError("it refers to a value that no line before it holds. Copy it again.")
        return self._known[reference["id"]]

    def _slice(self, reference: dict[str, Any]) -> list[Unpacked]:
        items = self._find(reference).items or []
        match reference["slice"]:
            case [int(start), int(end)] if 0 <= start <= end <= len(items):
                self._sliced += end - start
                if self._sliced > MAX_SLICED:
                    raise TapeError(f"its slices hold more than the limit of {MAX_SLICED:,} items.")
                return items[start:end]
        raise TapeError("it refers to items that a list before it lacks. Copy it again.")


def _extent(items: list[Unpacked]) -> tuple[int, int]:
    return 1 + sum(item.size for item in items), 1 + max((item.depth for item in items), default=0)
