"""The activations, as modules."""

from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.basics.internal import choice
from msgflux.nn.functional._activations import relu, sigmoid, silu, tanh
from msgflux.nn.functional._gelu import FORMS, gelu
from msgflux.nn.layers._base import Layer


class ReLU(Layer):
    """`max(x, 0)`. Its derivative at 0 is 0."""

    def forward(self, input: ArrayLike) -> Tensor:
        """Apply it to each element."""
        return relu(input)


class SiLU(Layer):
    """`x * sigmoid(x)`."""

    def forward(self, input: ArrayLike) -> Tensor:
        """Apply it to each element."""
        return silu(input)


class GELU(Layer):
    """`x` times the probability that a standard normal value is below `x`.

    Args:
        approximate: `"none"` for the exact form, or `"tanh"` for the one that GPT-2 uses.
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = choice("approximate", approximate, FORMS)

    def forward(self, input: ArrayLike) -> Tensor:
        """Apply it to each element."""
        return gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Tanh(Layer):
    """The hyperbolic tangent."""

    def forward(self, input: ArrayLike) -> Tensor:
        """Apply it to each element."""
        return tanh(input)


class Sigmoid(Layer):
    """`1 / (1 + exp(-x))`."""

    def forward(self, input: ArrayLike) -> Tensor:
        """Apply it to each element."""
        return sigmoid(input)
