"""Random zeroing, for training."""

from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import as_tensor
from msgflux.basics.internal import number
from msgflux.nn.functional._dropout import drop
from msgflux.nn.layers._base import Layer


class Dropout(Layer):
    """In training, zeroes each element with probability `p` and scales up the rest to match."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = number("p", p, 0, 1)

    def forward(self, input: ArrayLike) -> Tensor:
        """Drop elements in training. After `eval()`, give the input as it is."""
        x = as_tensor(input)
        return drop(x, self.p) if self.training and self.p else x

    def extra_repr(self) -> str:
        return f"p={self.p}"
