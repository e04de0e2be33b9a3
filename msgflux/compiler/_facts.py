"""What a function was found to read, and a quick test that it still stands."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import call, is_
from typing import Any

from msgflux.compiler._allowed import is_constant
from msgflux.compiler._passes import fingerprint


class Facts:
    """It holds each value that it has noted, so no other object can take that one's id."""

    def __init__(self) -> None:
        self._readers: list[Callable[[], object]] = []
        self._values: list[object] = []
        self._groups: list[tuple[Callable[[], Iterable[object]], Sequence[object]]] = [
            (partial(map, call, self._readers), self._values)
        ]

    def note(self, read: Callable[..., Any], *args: object) -> Any:
        """Notes which object `read(*args)` gives, and returns it."""
        self._values.append(value := read(*args))
        self._readers.append(partial(read, *args))
        return value

    def note_all(self, read: Callable[[], Iterable[object]]) -> Sequence[object]:
        """Notes which objects `read()` gives, in order, and returns them."""
        self._groups.append((read, values := [*read()]))
        return values

    def hold(self) -> bool:
        try:
            for read, then in self._groups:
                now = [*read()]
                if len(now) != len(then) or not (
                    all(map(is_, now, then)) or all(map(_same, now, then))
                ):
                    return False
        except Exception:  # such as for a variable that has been deleted
            return False
        return True


def _same(now: object, then: object) -> bool:
    return now is then or (is_constant(then) and fingerprint(now) == fingerprint(then))
