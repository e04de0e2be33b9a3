"""Tables of vectors, read by index."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import (
    ARRAY,
    Array,
    Constant,
    Shaped,
    Value,
    generator,
    scatter_add,
    sum_rows,
)
from msgflux.basics.internal import choice, count
from msgflux.errors import ArgumentError, ShapeError
from msgflux.nn._indices import indices_below
from msgflux.nn._parameter import Parameter
from msgflux.nn.layers._base import Layer


class _Table(Layer):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.num_embeddings = count("num_embeddings", num_embeddings)
        self.embedding_dim = count("embedding_dim", embedding_dim)
        weight = generator().standard_normal((num_embeddings, embedding_dim)).astype(dtype)
        if padding_idx is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise ArgumentError(
                    f"padding_idx {padding_idx} is not one of {num_embeddings} rows."
                )
            padding_idx %= num_embeddings
            weight[padding_idx] = 0
        self.padding_idx = padding_idx
        self.weight = Parameter(weight)

    def _indices(self, given: ArrayLike) -> Value:
        return indices_below(self.weight.shape[0], given, f"{self.name}'s index")

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}"


class Embedding(_Table):
    """Looks up one vector for each index.

    Args:
        num_embeddings: The number of vectors in the table.
        embedding_dim: The size of each vector.
        padding_idx: The index of a vector that starts as zeros and gets no gradient.
        dtype: The dtype of the table.
    """

    def forward(self, input: ArrayLike) -> Tensor:
        """Take indices of any shape to vectors of shape `(*input.shape, embedding_dim)`."""
        indices = self._indices(input)
        rows = self.weight[indices]
        if self.padding_idx is None:
            return rows
        return np.where((indices == self.padding_idx)[..., None], rows.detach(), rows)  # type: ignore[return-value]


def _first_largest(rows: Array, bags: Array, size: int) -> Array:
    """A mask of the one row that holds each bag's maximum, column by column."""
    mask = np.zeros(rows.shape, bool)
    edges = np.searchsorted(bags, np.arange(size + 1))
    for start, stop in pairwise(edges):
        if stop > start:
            mask[start + rows[start:stop].argmax(axis=0), np.arange(rows.shape[1])] = True
    return mask


_winners = Constant("bag_argmax", _first_largest, lambda rows, bags, size: (rows.shape, bool))


class EmbeddingBag(_Table):
    """Looks up a bag of indices and pools their vectors into one. An empty bag gives zeros.

    The input is a list of index arrays, one for each bag; or a matrix with a bag in each row; or
    a flat array, with `offsets` giving where each bag starts.

    Args:
        num_embeddings: The number of vectors in the table.
        embedding_dim: The size of each vector.
        mode: How a bag's vectors are pooled: `"mean"`, `"sum"` or `"max"`.
        padding_idx: An index that is left out of its bag.
        dtype: The dtype of the table.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        padding_idx: int | None = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.mode = choice("mode", mode, ("mean", "sum", "max"))
        super().__init__(num_embeddings, embedding_dim, padding_idx, dtype=dtype)

    def forward(
        self,
        input: ArrayLike | Sequence[ArrayLike],
        offsets: ArrayLike | None = None,
        per_sample_weights: ArrayLike | Sequence[ArrayLike] | None = None,
    ) -> Tensor:
        """Pool each bag, into shape `(bags, embedding_dim)`.

        Args:
            input: The bags of indices.
            offsets: Where each bag starts, if the input is flat.
            per_sample_weights: A factor for each index, laid out like the input. It needs
                `mode="sum"`.
        """
        flat, lengths = _bags(input, offsets)
        indices, size = self._indices(flat), len(lengths)
        bags = np.repeat(np.arange(size), lengths)
        weights = None if per_sample_weights is None else self._weights(per_sample_weights, flat)
        if self.padding_idx is not None:
            kept = np.asarray(indices != self.padding_idx)
            indices, bags = indices[kept], bags[kept]
            weights = None if weights is None else weights[kept]
            lengths = np.bincount(bags, minlength=size)
        if weights is None and self.mode != "max":
            pooled = sum_rows(self.weight, indices, bags, size=size)
        else:
            rows: Any = self.weight[indices]
            if weights is None:
                rows = np.where(_winners(rows, bags, size=size), rows, 0)
            else:
                rows = rows * weights[:, None]
            pooled = scatter_add(rows, bags, template=(ARRAY,), shape=(size, self.weight.shape[1]))
        if self.mode == "mean":
            pooled = pooled / np.maximum(lengths, 1).astype(pooled.dtype)[:, None]
        return pooled

    def _weights(self, given: Any, indices: Shaped) -> Any:
        if self.mode != "sum":
            raise ArgumentError(f"per_sample_weights needs mode='sum', not {self.mode!r}.")
        if not isinstance(given, Tensor | np.ndarray):
            given = np.concatenate([np.ravel(part) for part in given] or [np.empty(0)])
        if given.size != indices.size:
            raise ShapeError(
                f"There are {given.size} per_sample_weights for {indices.size} indices."
            )
        return given.ravel().astype(self.weight.dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


def _bags(given: Any, offsets: Any) -> tuple[Any, Any]:
    """All the indices in one flat array, and the length of each bag."""
    if offsets is not None:
        flat = given if isinstance(given, Tensor) else np.asarray(given)
        starts = np.asarray(offsets)
        if flat.ndim != 1 or starts.ndim != 1:
            raise ShapeError(
                f"With offsets, both must be flat, not {flat.shape} and {starts.shape}."
            )
        lengths = np.diff(starts, append=flat.size)
        if starts.dtype.kind not in "iu" or starts[:1].any() or (lengths < 0).any():
            raise ArgumentError(
                f"offsets must be integers that rise from 0 to at most {flat.size}."
            )
        return flat, lengths
    if isinstance(given, Tensor | np.ndarray) and given.ndim == 2:
        return given.ravel(), np.full(given.shape[0], given.shape[1])
    bags = [np.asarray(bag) for bag in given]
    if any(bag.ndim != 1 for bag in bags):
        raise ShapeError(
            "EmbeddingBag takes a list of flat index arrays, a matrix, or a flat array with "
            "offsets=. For a single bag, write [indices]."
        )
    filled = [bag for bag in bags if bag.size] or [np.empty(0, np.intp)]
    return np.concatenate(filled), np.array([bag.size for bag in bags], np.intp)
