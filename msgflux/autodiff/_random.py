"""The random numbers behind initialisation and dropout."""

from __future__ import annotations

import itertools
from contextvars import ContextVar

import numpy as np

from msgflux.autodiff._tensor import Tensor
from msgflux.errors import ArgumentError

_StreamSeed = tuple[int, tuple[int, ...]]  # a `SeedSequence`'s entropy and spawn key


class RandomStream:
    """A stream for the process or for one call, which gives the same numbers in any process.

    Splitting it off draws nothing from the current stream, but `manual_seed` decides it.
    """

    def __init__(self, seed: _StreamSeed | None = None) -> None:
        self.seed = _current().split() if seed is None else seed
        self.branches = itertools.count()
        self._made: dict[None, np.random.Generator] = {}

    def __call__(self) -> np.random.Generator:
        if not self._made:  # most calls draw nothing
            sequence = np.random.SeedSequence(self.seed[0], spawn_key=self.seed[1])
            self._made.setdefault(None, np.random.default_rng(sequence))
        return self._made[None]

    def split(self) -> _StreamSeed:
        """The seed that `SeedSequence.spawn` would give, without the cost of mixing it now."""
        return self.seed[0], (*self.seed[1], next(self.branches))


own_stream: ContextVar[RandomStream | None] = ContextVar("msgflux.random", default=None)
_shared: RandomStream | None = None  # seeded on first use, so that forked processes differ


def _current() -> RandomStream:
    global _shared
    if _shared is None:
        _shared = RandomStream((np.random.SeedSequence().entropy, ()))  # type: ignore[arg-type]
    return own_stream.get() or _shared


def generator() -> np.random.Generator:
    return _current()()


def manual_seed(seed: int) -> None:
    """Seed initialisation and dropout, for the whole process. NumPy's own state is left alone."""
    global _shared
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise ArgumentError(f"A seed is a whole number from 0 up, not {seed!r}.")
    _shared = RandomStream((seed, ()))


class Seed(Tensor):
    """One draw from the stream, as an operand.

    An operation that derives its random numbers from a seed can be put off, or run again, and
    gives the same ones.
    """

    __slots__ = ()

    def __init__(self) -> None:
        self._hold(generator().integers(2**63), None)
