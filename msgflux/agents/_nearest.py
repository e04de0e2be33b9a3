"""Finds the texts that are most like another, by their n-grams or by their vectors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from msgflux.nn import HashedNGrams

Vectors = NDArray[np.float32]
_Scores = NDArray[np.floating]
_Counts = tuple[NDArray[np.uint32], NDArray[np.uint32]]  # a text's n-grams, and how often each is

_NGRAMS = HashedNGrams(2**32)


class NGramIndex:
    """Compares texts by the cosine of their n-grams, weighted by tf-idf.

    Args:
        texts: What to search, at least one.
        earlier: An index that has some of them, so that those are not hashed again.
    """

    def __init__(self, texts: Sequence[str], earlier: "NGramIndex | None" = None) -> None:
        known = earlier._counts if earlier else {}
        new = [text for text in texts if text not in known]
        known = known | dict(zip(new, _count(new), strict=True))
        self._counts: dict[str, _Counts] = {text: known[text] for text in texts}
        self.texts = texts

        grams, counts = zip(*map(known.__getitem__, texts), strict=True)
        rows = np.repeat(np.arange(len(texts), dtype=np.int32), list(map(len, grams)))
        # Sorted by n-gram, so that a search reads only the rows that share one with its text.
        order = np.argsort(flat := np.concatenate(grams), kind="stable")
        self._rows = rows[order]
        self._grams, self._starts, self._sizes = np.unique(
            flat[order], return_index=True, return_counts=True
        )
        self._rarity = 1 + np.log((1 + len(texts)) / (1 + self._sizes))
        weights = _damped(np.concatenate(counts)[order]) * np.repeat(self._rarity, self._sizes)
        self._weights = weights / np.sqrt(np.bincount(self._rows, weights**2))[self._rows]

    def scores(self, text: str) -> _Scores:
        """Each text's cosine with this one, times a factor that is the same for all."""
        [(grams, counts)] = _count([text])
        places = np.searchsorted(self._grams, grams).clip(max=len(self._grams) - 1)
        shared = self._grams[places] == grams
        places, sizes = places[shared], self._sizes[places[shared]]
        weights = np.repeat(_damped(counts[shared]) * self._rarity[places], sizes)
        offsets = self._starts[places] - (np.cumsum(sizes) - sizes)
        cells = np.repeat(offsets, sizes) + np.arange(len(weights))
        sums = np.bincount(self._rows[cells], weights * self._weights[cells], len(self.texts))
        return np.round(sums.astype(float), 9)  # or rounding errors would decide a tie


def unit(vectors: NDArray[np.floating]) -> Vectors:
    """The rows, scaled to a length of one. A row of zeros stays so."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths, lengths, 1), np.float32)


def cosines(rows: Vectors, vector: Vectors) -> _Scores:
    # Not `@`: BLAS sums in an order that depends on its threads, and on a row's place.
    scores: _Scores = np.einsum("ij,j->i", rows, vector)
    return scores


def best(scores: _Scores, k: int) -> list[int]:
    """The places of the `k` highest scores, highest first. Of equals, the earlier comes first."""
    return [int(place) for place in np.argsort(-scores, kind="stable")[:k]]


def _count(texts: list[str]) -> list[_Counts]:
    # Not a call of the module, which would put every example on the tape of some request.
    found = (np.unique(hashes, return_counts=True) for hashes in _NGRAMS.forward(texts))
    return [(grams.astype(np.uint32), counts.astype(np.uint32)) for grams, counts in found]


def _damped(counts: NDArray[np.uint32]) -> NDArray[np.float64]:
    return 1 + np.log(counts, dtype=np.float64)
