"""Random zeroing, for training."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array, Constant, DType, Seed, Shape, as_tensor, is_recording
from msgflux.basics.internal import number


def _draw(seed: Array, shape: Shape, dtype: DType, p: float) -> Any:
    kept = np.random.default_rng(int(seed)).random(shape, np.float32) >= p
    return kept * dtype.type(1 / (1 - p) if p < 1 else 0)


_mask = Constant("dropout_mask", _draw, lambda seed, shape, dtype, p: (shape, dtype))


def dropout(input: ArrayLike, p: float = 0.5, training: bool | None = None) -> Tensor:
    """Zero each element with probability `p`, and scale up the rest to match.

    Args:
        input: The values.
        p: The share of elements to drop.
        training: Whether to drop any. By default, only while gradients are recorded. In a module,
            pass `self.training`.
    """
    x, p = as_tensor(input), number("p", p, 0, 1)
    if not p or not (is_recording() if training is None else training):
        return x
    mask: Tensor = _mask(Seed(), shape=x.shape, dtype=np.result_type(x.dtype, 1.0), p=p)
    return x * mask
