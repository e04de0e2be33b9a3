"""The keys of a tape's entries. They are worked out only for a replay or a file."""

from collections.abc import Iterable, Iterator

from msgflux.records._entry import Entry
from msgflux.runtime.internal import Place


def placed(entries: Iterable[Entry]) -> Iterator[tuple[Entry, Place, str]]:
    """Each entry, with the place that its call was made from and its key. A block has no key."""
    inside: dict[int | None, Place] = {}
    for entry in entries:
        place = inside.get(entry.parent_id, Place()).at(entry._position)
        if entry.module_id is None:
            key, inside[entry.id] = "", place.in_block(entry.path)
        else:
            wrapper = entry._role == "wrapper"
            key = entry._key or place.key_of(entry.name, entry.path, wrapper)
            inside[entry.id] = place.in_call(key, entry.name, entry.path, wrapper)
        yield entry, place, key
