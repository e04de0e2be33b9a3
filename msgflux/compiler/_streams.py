"""Tells whether a trace drew from a random generator that is not msgflux's own."""

import random
from collections.abc import Hashable
from typing import Any

import numpy as np

from msgflux.compiler._passes import fingerprint


def is_stream(value: object) -> bool:
    return isinstance(value, np.random.Generator | np.random.RandomState | random.Random)


def _position(stream: Any) -> Hashable:
    if isinstance(stream, np.random.Generator):
        return fingerprint(stream.bit_generator.state)
    try:
        return fingerprint(
            stream.get_state(legacy=False) if hasattr(stream, "get_state") else stream.getstate()
        )
    except NotImplementedError:  # the system's source has no state, so it always counts as moved
        return object()


class Streams:
    """The global generators of NumPy and Python, and those that are added."""

    def __init__(self) -> None:
        self._positions: list[tuple[Any, Hashable]] = []
        self.add(np.random)
        self.add(random)

    def add(self, stream: Any) -> None:
        self._positions.append((stream, _position(stream)))

    def moved(self) -> bool:
        return any(_position(stream) != position for stream, position in self._positions)
