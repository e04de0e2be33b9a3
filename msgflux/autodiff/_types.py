"""The types that signatures here share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
"""With no axes, this may be a NumPy scalar, which acts alike."""
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
ShapeAndDType: TypeAlias = tuple[Shape, DTypeLike]
Axes: TypeAlias = int | Sequence[int]
Params: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Callable[..., Any]
Wanted: TypeAlias = Sequence[object]
"""For each operand, something true if it needs a derivative."""


class Shaped(Protocol):
    """All that a shape rule may read of an array, a tensor or a value that is not computed."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def ndim(self) -> int: ...

    @property
    def size(self) -> int: ...
