"""Random zeroing, for training."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff._families import Constant
from msgflux.autodiff._random import Seed
from msgflux.autodiff._tensor import Tensor, as_tensor
from msgflux.nn._arguments import number
from msgflux.nn._module import Module


def _draw(seed: Any, shape: tuple[int, ...], dtype: Any, p: float) -> Any:
    kept = np.random.default_rng(int(seed)).random(shape, np.float32) >= p
    return kept * dtype.type(1 / (1 - p) if p < 1 else 0)


_mask = Constant("dropout_mask", _draw, lambda seed, shape, dtype, p: (shape, dtype))


def drop(x: Tensor, p: float) -> Tensor:
    mask: Tensor = _mask(Seed(), shape=x.shape, dtype=np.result_type(x.dtype, 1.0), p=p)
    return x * mask


class Dropout(Module):
    """In training, zeroes each element with probability `p` and scales up the rest to match."""

    blocking = False

    def __init__(self, p: float = 0.5) -> None:
        self.p = number("p", p, 0, 1)

    def forward(self, input: ArrayLike) -> Tensor:
        x = as_tensor(input)
        return drop(x, self.p) if self.training and self.p else x

    def extra_repr(self) -> str:
        return f"p={self.p}"
