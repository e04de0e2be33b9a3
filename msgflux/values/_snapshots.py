"""The redacted copies that one tape takes of a run's values."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgflux.basics.internal import Json
from msgflux.values._decode import Decoder
from msgflux.values._encode import encode
from msgflux.values._redact import Policy
from msgflux.values._standins import Missing
from msgflux.values._writer import marker

_PLAIN = (int, bool, type(None))
_Unstored = Callable[[Missing], None] | None


class Snapshots:
    """`classes` gathers the classes that it meets, by which the copies are read back."""

    def __init__(self, policy: Policy, classes: dict[str, type]) -> None:
        self.policy = policy
        self._classes = classes

    def of(self, value: Any, name: object = None, *, unstored: _Unstored = None) -> Any:
        """`unstored` is called for each part that cannot be stored, unless an error holds it."""
        return encode(value, self.policy, self._classes, key=name, unstored=unstored)

    def too_many(self, event: Any) -> Any:
        return marker(Missing(type(event).__name__, "too many events"))

    def arguments(
        self,
        names: tuple[str, ...],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        *,
        unstored: _Unstored = None,
    ) -> dict[str, Any]:
        return {
            "args": [
                self.of(value, names[i] if i < len(names) else None, unstored=unstored)
                for i, value in enumerate(args)
            ],
            "kwargs": [self._keyword(name, value, unstored) for name, value in kwargs.items()],
        }

    def _keyword(self, name: str, value: Any, unstored: _Unstored) -> list[Any]:
        """A name may be data too. The argument then counts as redacted, so a replay refuses it."""
        clean, snapshot = self.policy.scrub(name), self.of(value, name, unstored=unstored)
        return [clean, snapshot if clean == name else {"$": "redacted", "value": snapshot}]

    def plain(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of attributes or metadata, which holds none of the run's objects."""
        decode = Decoder(self._classes)
        return {
            key: value
            if type(value) in _PLAIN and not self.policy.hides(key)
            else decode(self.of(value, key))
            for key, value in list(facts.items())
        }


def tagged(data: Json, tag: str) -> Iterator[Mapping[str, Json]]:
    """The parts of a snapshot with this tag. What an exception holds is not searched."""
    stack = [data]
    while stack:
        item = stack.pop()
        if isinstance(item, list):
            stack += item
        elif isinstance(item, dict):
            if item.get("$") == tag:
                yield item
            elif item.get("$") != "exception":
                stack += item.values()
