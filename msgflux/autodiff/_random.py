"""The random numbers behind initialisation and dropout."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from msgflux.autodiff._tensor import Tensor
from msgflux.errors import ArgumentError

if TYPE_CHECKING:
    from numpy.random import Generator


class _Stream:
    """Made on first use, so that importing msgflux does not import `numpy.random`."""

    def __init__(self) -> None:
        self.generator: Generator | None = None

    def __call__(self) -> Generator:
        if self.generator is None:
            self.generator = np.random.default_rng()
        return self.generator


generator = _Stream()


def manual_seed(seed: int) -> None:
    """Seed initialisation and dropout, for the whole process. NumPy's own state is left alone."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise ArgumentError(f"A seed is a whole number from 0 up, not {seed!r}.")
    generator.generator = np.random.default_rng(seed)


class Seed(Tensor):
    """One draw from the stream, as an operand.

    An operation that derives its random numbers from a seed can be put off, or run again, and
    gives the same ones.
    """

    __slots__ = ()

    def __init__(self) -> None:
        self._data = generator().integers(2**63)
        self._source = None
