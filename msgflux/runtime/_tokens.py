"""Counts each token once, though a call's figures may repeat those of the calls inside it."""

from collections import Counter
from collections.abc import Mapping
from numbers import Real
from typing import Any

from msgflux.bridge.internal import guard


def tokens_in(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that count tokens."""
    return {
        name: value
        for name, value in attributes.items()
        if name.startswith("gen_ai.usage.") and name.endswith("_tokens") and isinstance(value, Real)
    }


class TokenTally:
    """The tokens used inside one call.

    An agent's figures include those of its turns, and not those of its tools. Any other call's
    figures include all that is inside it.
    """

    __slots__ = ("_replayed", "_used")

    def __init__(self) -> None:
        # Both tell an agent's turns (True) from other calls (False).
        self._used: dict[bool, Counter[str]] = {}
        self._replayed: set[bool] = set()

    def close(
        self, attributes: Mapping[str, Any], replayed: bool, parent: "TokenTally | None"
    ) -> Mapping[str, int]:
        """The tokens of this call that no call inside it has counted. Close those first."""
        stated = tokens_in(attributes)
        if not (stated or replayed or self._used or self._replayed):
            return {}
        is_agent = attributes.get("gen_ai.operation.name") == "invoke_agent"
        is_turn = "flow.turn" in attributes
        with guard.lock:
            inside = sum(self._used.values(), Counter[str]())
            included = self._used.get(True, Counter()) if is_agent else inside
            # Figures that include what a tape answered say nothing of what was really used.
            replayed |= True in self._replayed if is_agent else bool(self._replayed)
            own = Counter[str]() if replayed else Counter(stated) - included
            if parent is not None:
                parent._used.setdefault(is_turn, Counter()).update(own + inside)
                if replayed and not is_agent:
                    parent._replayed.add(is_turn)
        return own
