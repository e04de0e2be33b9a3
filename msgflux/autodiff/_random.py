"""The random numbers behind initialisation and dropout."""

from __future__ import annotations

import itertools
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np

from msgflux.autodiff._tensor import Tensor
from msgflux.errors import ArgumentError

if TYPE_CHECKING:
    from numpy.random import Generator

_StreamSeed = tuple[int, tuple[int, ...]]  # a `SeedSequence`'s entropy and spawn key


class _Stream:
    """Made on first use, so that importing msgflux does not import `numpy.random`."""

    def __init__(self) -> None:
        self.generator: Generator | None = None
        self.branches = itertools.count()

    def __call__(self) -> Generator:
        if (own := own_stream.get()) is not None:
            return own()
        if self.generator is None:
            self.generator = np.random.default_rng()
        return self.generator

    def split(self) -> _StreamSeed:
        """The seed that `SeedSequence.spawn` would give, without the cost of mixing it now."""
        if (own := own_stream.get()) is not None:
            return own.seed[0], (*own.seed[1], next(own.branches))
        return self().bit_generator.seed_seq.entropy, (next(self.branches),)  # type: ignore[attr-defined]


class RandomStream:
    """A stream for one call, which gives the same numbers in any process.

    Splitting it off draws nothing from the current stream, but `manual_seed` decides it.
    """

    def __init__(self, seed: _StreamSeed | None = None) -> None:
        self.seed = generator.split() if seed is None else seed
        self.branches = itertools.count()
        self._made: dict[None, Generator] = {}

    def __call__(self) -> Generator:
        if not self._made:  # most calls draw nothing
            sequence = np.random.SeedSequence(self.seed[0], spawn_key=self.seed[1])
            self._made.setdefault(None, np.random.default_rng(sequence))
        return self._made[None]


own_stream: ContextVar[RandomStream | None] = ContextVar("msgflux.random", default=None)
generator = _Stream()


def manual_seed(seed: int) -> None:
    """Seed initialisation and dropout, for the whole process. NumPy's own state is left alone."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise ArgumentError(f"A seed is a whole number from 0 up, not {seed!r}.")
    generator.generator, generator.branches = np.random.default_rng(seed), itertools.count()


class Seed(Tensor):
    """One draw from the stream, as an operand.

    An operation that derives its random numbers from a seed can be put off, or run again, and
    gives the same ones.
    """

    __slots__ = ()

    def __init__(self) -> None:
        self._data = generator().integers(2**63)
        self._source = None
