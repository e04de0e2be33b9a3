"""Holds each repeated part of a tape's snapshots once, as the history of a conversation needs."""

import marshal
import sys

from msgflux.basics.internal import Json
from msgflux.values._frozen import FrozenModel
from msgflux.values._redact import Policy

SMALL = 128  # characters: what is smaller is not worth sharing
_NUMBER = 32  # bytes that a number takes in memory, and a short text besides its characters
_INDEX = 150  # bytes that the pool takes to know a part
_NUMBERS = frozenset((int, float))
_CONTAINERS = (list, dict)  # `list | dict` would be built anew for each part


class Pool:
    """Equal parts of the snapshots that pass through it become one object. None may change later.

    Attributes:
        size: Roughly the bytes of memory that those snapshots take together.
        models: The frozen models so far, by their identity and how deep in a value they stood.
    """

    def __init__(self, policy: Policy) -> None:
        self.size = 0
        self._policy = policy
        self.forget()

    def forget(self) -> None:
        """Let go of all that is not in a snapshot, such as texts as they were before redaction."""
        self.models: dict[tuple[int, int], FrozenModel] = {}
        self._scrubbed: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._by_content: dict[int, Json] = {}
        self._parts: dict[int, Json] = {}  # by identity: the containers and the long texts

    def scrub(self, text: str) -> str:
        """As the policy does, but once for each long text."""
        if len(text) < SMALL:
            return self._policy.scrub(text)
        if (clean := self._scrubbed.get(text)) is None:
            text = self._text(text)
            clean = self._scrubbed[text] = self._text(self._policy.scrub(text))
        return clean

    def share(self, data: Json) -> Json:
        """An equal snapshot, made of known parts where it can be."""
        if isinstance(data, str):
            return data if len(data) < SMALL else self._text(data)
        parts = self._parts
        if not isinstance(data, _CONTAINERS) or id(data) in parts:
            return data
        shared: Json = data
        content: object = data
        if not _is_numbers(data):
            names = [*data] if isinstance(data, dict) else None
            members = [*map(self.share, data.values() if isinstance(data, dict) else data)]
            shared = members if names is None else dict(zip(names, members, strict=True))
            # A known part stands for itself by its identity, in a tuple, which no snapshot has.
            content = [names, [(id(one),) if id(one) in parts else one for one in members]]
        if (known := self._by_content.get(key := hash(bytes_of(content)))) == shared:
            return known
        self._by_content[key] = shared
        self.count(shared)
        return shared

    def count(self, data: Json) -> None:
        """Add the parts of a snapshot to `size`, unless they are known."""
        if isinstance(data, str) and len(data) < SMALL:
            self.size += _NUMBER + len(data)
        elif not isinstance(data, _CONTAINERS) and not isinstance(data, str):
            self.size += _NUMBER
        elif id(data) not in self._parts:
            self._parts[id(data)] = data
            self.size += _INDEX + sys.getsizeof(data)
            if isinstance(data, dict):
                self.size += sum(map(len, data))
                data = [*data.values()]
            if _is_numbers(data):
                self.size += _NUMBER * len(data)
            elif not isinstance(data, str):
                for member in data:
                    self.count(member)

    def _text(self, text: str) -> str:
        if (known := self._texts.get(text)) is None:
            self.count(known := self._texts.setdefault(text, text))
        return known


def _is_numbers(data: object) -> bool:
    """Such a list, as an embedding is, is long and has no parts to look at one by one."""
    return type(data) is list and _NUMBERS.issuperset(map(type, data))


def bytes_of(data: object) -> bytes:
    """A snapshot's exact content. `==` overlooks the order of a dict, and takes 1 for 1.0 or True.

    This is several times faster than JSON. The bytes are never read back.
    """
    try:
        return marshal.dumps(data, 2)  # type: ignore[arg-type]  # later versions heed identity
    except ValueError:  # a field's name is of a subclass of `str`
        return ascii(data).encode()
