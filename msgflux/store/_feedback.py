"""What people have said of a folder's requests. docs/reference/store.md has the format.

Each process writes only files of its own, and replaces them whole. So there is no lock between
processes or users, no file is ever torn, and two folders can be merged by copying.
"""

import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from msgflux.basics.internal import Json, atomic_write, make_private_folder, make_subfolder
from msgflux.bridge.internal import reset_after_fork
from msgflux.errors import ArgumentError, UsageError
from msgflux.store._facts import Facts, facts_of
from msgflux.values.internal import Decoder, Policy, encode, tagged

FORMAT, VERSION = "msgflux.feedback", 1
_SUBFOLDER = "feedback"
_FILE_BYTES = 32 * 2**10  # past this, a process starts another file


class Item(NamedTuple):
    """Values, as snapshots, for the requests whose metadata has these facts."""

    where: Facts
    values: dict[str, Json]
    time_ns: int = 0


def item_of(where: Mapping[str, Any], values: Mapping[str, Any], policy: Policy) -> Item:
    facts = facts_of(where)
    if not facts or None in where.values():
        raise ArgumentError(
            f'Feedback needs the metadata of its request, such as {{"request_id": "r1"}}, not '
            f"{where!r}."
        )
    for key, text in facts.items():
        if policy.hides(key) or policy.scrub(text) != text:
            raise ArgumentError(
                f"The metadata's {policy.scrub(key)!r} is redacted, so no tape has it. Name the "
                "request by other metadata, such as its request_id."
            )
    if not values:
        raise ArgumentError("Feedback needs a value, such as rating=1 or expected='refund'.")
    snapshots = {policy.scrub(name): encode(one, policy, key=name) for name, one in values.items()}
    for name, snapshot in snapshots.items():
        for part in tagged(snapshot, "missing"):
            raise UsageError(
                f"The {part['type']} in {name}= cannot be stored: {part['reason']}. Use plain data."
            )
        for part in tagged(snapshot, "object"):  # it would come back as a Record, equal to nothing
            raise UsageError(
                f"The {str(part['type']).partition(':')[2]} in {name}= would not come back as one. "
                "Use plain data, such as an enum's value or a model's model_dump()."
            )
    return Item(facts, snapshots)


class _Writer:
    """There is one in a process."""

    def __init__(self) -> None:
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._files: dict[str, str] = {}  # by folder, the one that it adds to
        self._latest = 0

    def add(self, directory: str, items: Iterable[Item]) -> None:
        """All of them, or none."""
        make_private_folder(directory)
        folder = make_subfolder(directory, _SUBFOLDER)
        with self._lock:
            self._latest = now = max(time.time_ns(), self._latest + 1)  # a clock may be set back
            path, earlier = self._file_in(folder)
            added = [item._replace(time_ns=now) for item in items]
            lines = ",\n".join(json.dumps(item._asdict()) for item in (*earlier, *added))
            head = f'"format": "{FORMAT}", "version": {VERSION}'
            with atomic_write(path, private=True) as file:
                file.write(f'{{{head}, "feedback": [\n{lines}\n]}}\n'.encode())
            self._files[folder] = path

    def _file_in(self, folder: str) -> tuple[str, list[Item]]:
        with suppress(KeyError, OSError, ValueError):  # one that is gone or damaged is left alone
            if os.path.getsize(path := self._files[folder]) < _FILE_BYTES:
                return path, _read(path)
        name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(8).hex()}.json"
        return os.path.join(folder, name), []


add_items = _Writer().add


class _File(NamedTuple):
    stamp: tuple[int, ...]
    items: list[Item]


class Feedback:
    """A folder's feedback as it stood at one time. It is empty until `refreshed`.

    Attributes:
        problems: Why some files could not be read.
    """

    def __init__(
        self, directory: str, files: Mapping[str, _File] = {}, problems: Iterable[str] = ()
    ) -> None:
        self._directory, self._files, self.problems = directory, files, [*problems]
        self.items = sorted(
            (item for file in files.values() for item in file.items), key=lambda item: item.time_ns
        )
        # The positions in `items`, by the keys that an item goes by and then by their values.
        self._positions: dict[tuple[str, ...], dict[tuple[str | None, ...], list[int]]] = {}
        for position, item in enumerate(self.items):
            by_values = self._positions.setdefault(tuple(item.where), defaultdict(list))
            by_values[tuple(item.where.values())].append(position)

    def refreshed(self) -> "Feedback":
        """It reads only the files that have changed."""
        folder, files, problems = os.path.join(self._directory, _SUBFOLDER), {}, []
        try:
            names = sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            names = []
        except OSError as error:
            names, problems = [], [str(error)]
        for name in names:
            if name.endswith(".json") and not name.startswith("."):
                path = os.path.join(folder, name)
                try:
                    files[name] = self._file(name, path)
                except (OSError, ValueError, RecursionError) as error:
                    problems.append(f"Cannot read {path}: {error}")
        if files == self._files and problems == self.problems:
            return self
        return Feedback(self._directory, files, problems)

    def _file(self, name: str, path: str) -> _File:
        status = os.stat(path)
        stamp, known = (status.st_ino, status.st_size, status.st_mtime_ns), self._files.get(name)
        return known if known and known.stamp == stamp else _File(stamp, _read(path))

    def snapshots_for(self, facts: Facts) -> dict[str, Json]:
        """The values for a request with this metadata. Later ones win, and `None` is no value."""
        positions = (
            position
            for keys, by_values in self._positions.items()
            for position in by_values.get(tuple(map(facts.get, keys)), ())
        )
        items = (self.items[position] for position in sorted(positions))
        latest = {name: value for item in items for name, value in item.values.items()}
        return {name: value for name, value in latest.items() if value is not None}

    def covers(self, facts: Facts) -> bool:
        return bool(self.snapshots_for(facts))

    def values_for(self, facts: Facts) -> dict[str, Any]:
        return {name: Decoder({})(one) for name, one in self.snapshots_for(facts).items()}


def _read(path: str) -> list[Item]:
    with open(path, "rb") as file:
        data = json.load(file)
    match data:
        case {"format": "msgflux.feedback", "version": int(version)} if version > VERSION:
            raise ValueError(
                f"it has version {version}, but this msgflux reads up to {VERSION}. Upgrade it."
            )
        case {"format": "msgflux.feedback", "version": int(), "feedback": list(items)}:
            return [*map(_item, items)]
    raise ValueError("it is no msgflux feedback. Move it out of this folder.")


def _item(item: object) -> Item:
    match item:
        case {"where": dict(where), "values": dict(values), "time_ns": int(time_ns)} if where:
            return Item(facts_of(where), values, time_ns)
    raise ValueError("an item lacks its where, values or time_ns. Copy the file again.")
