"""The redacted copies that one tape takes of a run's values."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgflux.basics.internal import Json
from msgflux.values._decode import Decoder
from msgflux.values._encode import Encoder
from msgflux.values._frozen import FrozenModel, inside_of
from msgflux.values._pool import Pool
from msgflux.values._redact import Policy
from msgflux.values._standins import Missing
from msgflux.values._writer import marker

_PLAIN = (int, bool, type(None))
_MODEL_BYTES, _ITEM_BYTES = 1_000, 100  # roughly what a `FrozenModel` keeps in memory
_Unstored = Callable[[Missing], None] | None


class Snapshots:
    """`classes` gathers the classes that it meets, by which the copies are read back.

    Attributes:
        pool: The parts of all the copies so far.
    """

    def __init__(self, policy: Policy, classes: dict[str, type]) -> None:
        self.policy, self.pool = policy, Pool(policy)
        self._classes = classes

    def of(self, value: Any, name: object = None, *, unstored: _Unstored = None) -> Any:
        """`unstored` is called for each part that cannot be stored, unless an error holds it."""
        encoder = _PoolingEncoder(self.policy, self._classes, self.pool)
        return self.pool.share(encoder.snapshot(name, value, unstored))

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


class _PoolingEncoder(Encoder):
    """Works out nothing again that the pool knows."""

    def __init__(self, policy: Policy, classes: dict[str, type], pool: Pool) -> None:
        super().__init__(policy, classes)
        self._pool = pool

    def scrub(self, text: str) -> str:
        return self._pool.scrub(text)

    def other(self, value: Any, kind: type) -> Json:
        pool, key = self._pool, (id(value), len(self.within))
        if (known := pool.models.get(key)) is not None and known.is_still(value):
            self.spend(size=known.cost[0], items=known.cost[1])
            return known.snapshot
        size, items, lacks = self._bytes, self._items, len(self.unstored)
        data = super().other(value, kind)
        if len(self.unstored) == lacks and (inside := inside_of(value)) is not None:
            data, cost = pool.share(data), (self._bytes - size, self._items - items)
            pool.models[key] = FrozenModel(value, inside, data, cost)
            pool.size += _MODEL_BYTES + _ITEM_BYTES * cost[1]
        return data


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
