"""Einstein summation.

Ellipses, repeated labels and broadcast axes are written out first. What remains is a plain
contraction, whose transpose is another one.
"""

import math
import operator
import re
import string
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from msgflux.autodiff._dispatch import implements, unsupported
from msgflux.autodiff._families import Multilinear
from msgflux.autodiff._ops._elementwise import as_operand
from msgflux.autodiff._sums import sum_dtype
from msgflux.autodiff._tensor import Value
from msgflux.autodiff._tensor_base import make_view
from msgflux.autodiff._types import Array, ShapeAndDType, Shaped
from msgflux.errors import ArgumentError, ShapeError, UsageError

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # as the sublist form numbers them
_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


def _forward(*operands: Array, terms: tuple[str, ...], result: str, optimize: Any) -> Any:
    return np.einsum(f"{','.join(terms)}->{result}", *operands, optimize=optimize)


def _shape(*operands: Shaped, terms: tuple[str, ...], result: str, optimize: Any) -> ShapeAndDType:
    lengths = _lengths(terms, operands)
    return tuple(lengths[label] for label in result), np.result_type(*(x.dtype for x in operands))


def _transpose(
    index: int, g: Value, *operands: Value, terms: tuple[str, ...], result: str, optimize: Any
) -> Value:
    term, shape = terms[index], operands[index].shape
    others = (result, *terms[:index], *terms[index + 1 :])
    shared = "".join(label for label in term if label in "".join(others))
    lengths = _lengths(others, (g, *operands[:index], *operands[index + 1 :]))
    wide = sum_dtype(g.dtype, math.prod(n for label, n in lengths.items() if label not in shared))
    part = _contract(
        g if wide == g.dtype else g.astype(wide),
        *operands[:index],
        *operands[index + 1 :],
        terms=others,
        result=shared,
        optimize=bool(optimize),  # a path chosen for the forward product does not suit this one
    )
    if shared == term:
        return part
    return np.broadcast_to(part[tuple(slice(None) if c in shared else None for c in term)], shape)


_contract: Multilinear = Multilinear("einsum", _forward, _shape, _transpose)


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Rewrite `a, [0, 1], b, [1], [0]` as `"AB,B->A", (a, b)`."""

    def letter(label: Any) -> str:
        if label is ...:
            return "..."
        if operator.index(label) not in range(len(_LETTERS)):
            raise ArgumentError(f"An einsum label is ... or a number from 0 to 51, not {label}.")
        return _LETTERS[operator.index(label)]

    subscripts = ",".join("".join(map(letter, labels)) for labels in arguments[1::2])
    if len(arguments) % 2:
        return f"{subscripts}->{''.join(map(letter, arguments[-1]))}", arguments[:-1:2]
    return subscripts, arguments[::2]


def _parse(subscripts: str, operands: Sequence[Any], optimize: Any) -> tuple[list[str], str]:
    """One label for each axis of each operand, and of the result."""
    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not all(map(_TERM.fullmatch, (*terms, result))):
        raise ArgumentError(
            f"einsum cannot read {subscripts!r}. Each term is letters, with at most one '...'."
        )
    if len(terms) != len(operands):
        raise ArgumentError(
            f"einsum {subscripts!r} needs {len(terms)} operands, but was given {len(operands)}."
        )

    widths = [x.ndim - len(t.replace("...", "")) for t, x in zip(terms, operands, strict=True)]
    for term, x, width in zip(terms, operands, widths, strict=True):
        if width < 0 or (width and "..." not in term):
            raise ShapeError(f"In einsum {subscripts!r}, {term!r} does not fit shape {x.shape}.")
    batch = "".join(label for label in _LETTERS if label not in subscripts)[: max(widths)]
    if len(batch) < max(widths):
        raise unsupported(f"np.einsum over more than {len(_LETTERS)} different axes")

    counts = Counter(filter(str.isalpha, inputs))
    if not arrow:
        result = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    named = result.replace("...", "")
    if len(set(named) & set(counts)) != len(named):
        raise ArgumentError(
            f"In einsum {subscripts!r}, each label of the result must be an operand's, and may "
            "appear only once."
        )
    if batch and named == result and optimize is False:  # when it optimizes, NumPy sums them
        raise ShapeError(f"In einsum {subscripts!r}, the result needs '...' for the extra axes.")
    terms = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, widths, strict=True)]
    return terms, result.replace("...", batch)


def _lengths(terms: Sequence[str], operands: Sequence[Any]) -> dict[str, int]:
    """The length of each label's axes, after broadcasting."""
    lengths: dict[str, int] = {}
    for term, x in zip(terms, operands, strict=True):
        for label, length in zip(term, x.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            if length not in (1, lengths[label]) or length != x.shape[term.index(label)]:
                shapes = ", ".join(str(operand.shape) for operand in operands)
                raise ShapeError(
                    f"einsum {','.join(terms)!r} cannot take shapes {shapes}: "
                    f"the axes labelled {label!r} differ in length."
                )
    return lengths


def _simplified(term: str, x: Value, lengths: dict[str, int]) -> tuple[str, Any]:
    """An operand without the axes that are broadcast, and with each label once."""
    kept = "".join(label for label, n in zip(term, x.shape, strict=True) if n == lengths[label])
    if kept != term:
        x = x.reshape([lengths[label] for label in kept])
    unique = "".join(dict.fromkeys(kept))
    if unique != kept:
        grid = np.indices([lengths[label] for label in unique], sparse=True)
        x = x[tuple(grid[unique.index(label)] for label in kept)]
    return unique, x


@implements(
    np.einsum,
    lambda f, x: f("ij,jk->ik", x(2, 3), x(3, 2)),
    lambda f, x: f("ii->", x(3, 3)),
    lambda f, x: f("iji,j->ji", x(2, 3, 2), x(3)),
    lambda f, x: f("ba, cB", x(2, 3), x(1, 2)),
    lambda f, x: f("ij,k->j", x(2, 3), x(2)),
    lambda f, x: f("...ij,j...->i...", x(2, 1, 2, 3), x(3, 2)),
    lambda f, x: f("ij,ij->i", x(2, 1), x(1, 3)),
    lambda f, x: f(",i", x(), x(3)),
    lambda f, x: f(x(2, 3), [..., 30], x(3, 2), [30, 1], [1, ...]),
    lambda f, x: f("ij,jk,k", x(2, 3), x(3, 2), x(2), optimize=True),
    lambda f, x: f("iji->ji", x(2, 3, 2)),
)
def einsum(*arguments: Any, optimize: Any = False, dtype: Any = None, casting: Any = "safe") -> Any:
    subscripts = arguments[0]
    given: Sequence[Any] = arguments[1:]
    if not isinstance(subscripts, str):
        subscripts, given = _from_sublists(arguments)
    operands = [as_operand(x) for x in given]
    terms, result = _parse(subscripts, operands, optimize)

    common = np.result_type(*(x.dtype for x in operands)) if dtype is None else np.dtype(dtype)
    for x in operands:
        if not np.can_cast(x.dtype, common, casting):
            raise UsageError(
                f"einsum cannot turn {x.dtype} into {common} under casting={casting!r}. "
                "Pass casting='unsafe', or call astype() first."
            )
    operands = [x if x.dtype == common else x.astype(common) for x in operands]

    lengths = _lengths(terms, operands)
    simple = [_simplified(term, x, lengths) for term, x in zip(terms, operands, strict=True)]
    output = _contract(
        *(x for _, x in simple),
        terms=tuple(term for term, _ in simple),
        result=result,
        optimize=tuple(optimize) if isinstance(optimize, list) else optimize,
    )
    if len(operands) == 1 and set(terms[0]) == set(result):  # it only moves or picks elements
        make_view(output, operands[0], partial(np.einsum, subscripts))
    return output
