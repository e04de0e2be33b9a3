"""The redacted copies that one tape takes of a run's values."""

from collections.abc import Mapping
from typing import Any

from msgflux.values._decode import Decoder
from msgflux.values._encode import encode, missing
from msgflux.values._redact import Policy

_PLAIN = (int, bool, type(None))


class Snapshots:
    """`classes` gathers the classes that it meets, by which the copies are read back."""

    def __init__(self, policy: Policy, classes: dict[str, type]) -> None:
        self._policy = policy
        self._classes = classes

    def of(self, value: Any, name: object = None) -> Any:
        return encode(value, self._policy, self._classes, key=name)

    def too_many(self, event: Any) -> Any:
        return missing(event, "too many events")

    def arguments(
        self, names: tuple[str, ...], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {
            "args": [self.of(v, names[i] if i < len(names) else None) for i, v in enumerate(args)],
            "kwargs": [self._keyword(name, value) for name, value in kwargs.items()],
        }

    def _keyword(self, name: str, value: Any) -> list[Any]:
        """A name may be data too. The argument then counts as redacted, so a replay refuses it."""
        clean, snapshot = self._policy.scrub(name), self.of(value, name)
        return [clean, snapshot if clean == name else {"$": "redacted", "value": snapshot}]

    def plain(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of attributes or metadata, which holds none of the run's objects."""
        decode = Decoder(self._classes)
        return {
            key: value
            if type(value) in _PLAIN and not self._policy.hides(key)
            else decode(self.of(value, key))
            for key, value in list(facts.items())
        }
