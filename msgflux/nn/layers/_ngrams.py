"""Text as indices, with no vocabulary to build or store."""

import re
import unicodedata
from collections.abc import Iterable
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from msgflux.basics.internal import count
from msgflux.errors import ArgumentError, UsageError
from msgflux.nn._module import Module

_Range = tuple[int, int] | None

# Trained weights depend on every detail of what follows, so none of it may change.
_RUN = re.compile(r"(\w+)|(\S)")
_WORD_SEED, _CHAR_SEED = 0, 1


class HashedNGrams(Module):
    """Turns each text into the hashes of its word and character n-grams, for an `EmbeddingBag`.

    The text is normalised (NFKC) and case-folded. A word is a run of letters, digits and
    combining marks, or any one other visible character. Character n-grams are taken within each
    word, with a space at either end. The hash is CRC-32, so it is the same in every process.

    Args:
        buckets: The number of different indices. Give the `EmbeddingBag` as many vectors.
        words: The shortest and longest word n-grams, or `None` for none.
        chars: The shortest and longest character n-grams, or `None` for none.
    """

    blocking = False

    def __init__(
        self, buckets: int = 2**15, *, words: _Range = (1, 2), chars: _Range = (3, 4)
    ) -> None:
        self.buckets = count("buckets", buckets)
        self.words = _checked("words", words)
        self.chars = _checked("chars", chars)
        if words is None and chars is None:
            raise ArgumentError("With words=None and chars=None there would be no n-grams.")

    def forward(self, texts: Iterable[str]) -> list[NDArray[np.int64]]:
        """Give one array of indices for each text."""
        if isinstance(texts, str | bytes):
            raise UsageError(f"{self.name} takes a list of texts. For one text, write [text].")
        seen: dict[str, list[int]] = {}
        return [self._hash(_words(text), seen) for text in texts]

    def _hash(self, words: list[str], seen: dict[str, list[int]]) -> NDArray[np.int64]:
        hashes = [
            crc32(_encode(" ".join(words[start : start + n])), _WORD_SEED)
            for n in _lengths(self.words)
            for start in range(len(words) - n + 1)
        ]
        for word in words:
            if word not in seen:
                padded = f" {word} "
                seen[word] = [
                    crc32(_encode(padded[start : start + n]), _CHAR_SEED)
                    for n in _lengths(self.chars)
                    for start in range(len(padded) - n + 1)
                ]
            hashes += seen[word]
        return np.array(hashes, np.int64) % self.buckets

    def extra_repr(self) -> str:
        return f"{self.buckets}, words={self.words}, chars={self.chars}"


def _checked(name: str, lengths: object) -> _Range:
    match lengths:
        case None:
            return None
        case (int(shortest), int(longest)) if 1 <= shortest <= longest:
            return shortest, longest
    raise ArgumentError(f"{name} must be (shortest, longest), from 1 up, or None: not {lengths!r}.")


def _lengths(lengths: _Range) -> range:
    return range(0) if lengths is None else range(lengths[0], lengths[1] + 1)


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _words(text: object) -> list[str]:
    if not isinstance(text, str):
        raise UsageError(f"A text must be a str, not {type(text).__name__}.")
    if text.isascii():
        return [run or other for run, other in _RUN.findall(text.lower())]
    # `\w` leaves out combining marks, with which scripts such as Devanagari write their vowels.
    words: list[str] = []
    end = -1
    for match in _RUN.finditer(unicodedata.normalize("NFKC", text).casefold()):
        joins = bool(match[1]) or unicodedata.category(match[2]).startswith("M")
        if joins and match.start() == end:
            words[-1] += match[0]
        else:
            words.append(match[0])
        end = match.end() if joins else -1
    return words
