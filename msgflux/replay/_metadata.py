"""The metadata of a replayed call, of which a tape may have only a part."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgflux.records import Entry
from msgflux.records.internal import CallLog, values_of
from msgflux.replay._types import Rebuilder
from msgflux.runtime.internal import current_scope
from msgflux.values.internal import REDACTED, VERBATIM, encode, tagged


class Metadata:
    """That of the recorded call. The caller's context adds nothing, but gives again what is lost.

    Attributes:
        lost: By key, `"missing"` or `"redacted"` for a value that still has such a part.
    """

    def __init__(self, tape: CallLog, root: Entry, rebuild: Rebuilder) -> None:
        entry: Entry | None = root
        while entry is not None and "metadata" not in values_of(entry):
            entry = None if entry.parent_id is None else tape.by_id[entry.parent_id]
        found = tape.metadata if entry is None else rebuild.lenient(values_of(entry)["metadata"])
        lost = {key: loss for key, value in found.items() if (loss := _loss_in(value))}
        given = {key: value for key, value in current_scope.get().metadata.items() if key in lost}
        self.values: dict[str, Any] = {**found, **given}
        self.lost = {key: loss for key, loss in lost.items() if key not in given}


def _loss_in(value: object) -> str | None:
    if any(tagged(snapshot := encode(value, VERBATIM), "missing")):
        return "missing"
    return "redacted" if REDACTED in repr(snapshot) else None


class WatchedMetadata(Mapping[str, Any]):
    """Tells of each value that is read."""

    def __init__(self, metadata: Mapping[str, Any], on_read: Callable[[str, Any], None]) -> None:
        self._metadata, self._on_read = metadata, on_read

    def __getitem__(self, key: str) -> Any:
        self._on_read(key, value := self._metadata[key])
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._metadata)

    def __len__(self) -> int:
        return len(self._metadata)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def copy(self) -> dict[str, Any]:
        return {**self}

    def __repr__(self) -> str:
        return repr(self._metadata)
