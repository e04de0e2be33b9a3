"""Random zeroing, for the layer and for attention."""

from typing import Any

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array, Constant, DType, Seed, Shape


def _draw(seed: Array, shape: Shape, dtype: DType, p: float) -> Any:
    kept = np.random.default_rng(int(seed)).random(shape, np.float32) >= p
    return kept * dtype.type(1 / (1 - p) if p < 1 else 0)


_mask = Constant("dropout_mask", _draw, lambda seed, shape, dtype, p: (shape, dtype))


def drop(x: Tensor, p: float) -> Tensor:
    mask: Tensor = _mask(Seed(), shape=x.shape, dtype=np.result_type(x.dtype, 1.0), p=p)
    return x * mask
