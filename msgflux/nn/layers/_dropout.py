"""Random zeroing, for training."""

from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.basics.internal import number
from msgflux.nn.functional._dropout import dropout
from msgflux.nn.layers._base import Layer


class Dropout(Layer):
    """In training, zeroes each element with probability `p` and scales up the rest to match.

    Until `train()` or `eval()` has been called, it acts only while gradients are recorded.
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = number("p", p, 0, 1)

    def forward(self, input: ArrayLike) -> Tensor:
        """Drop elements in training. Otherwise, give the input as it is."""
        return dropout(input, self.p, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"
