"""The activations, as modules."""

from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.nn._module import Module
from msgflux.nn.functional._activations import relu, sigmoid, silu, tanh


class ReLU(Module):
    """`max(x, 0)`. Its derivative at 0 is 0."""

    blocking = False

    def forward(self, input: ArrayLike) -> Tensor:
        """Apply it to each element."""
        return relu(input)


class SiLU(Module):
    """`x * sigmoid(x)`."""

    blocking = False

    def forward(self, input: ArrayLike) -> Tensor:
        """Apply it to each element."""
        return silu(input)


class Tanh(Module):
    """The hyperbolic tangent."""

    blocking = False

    def forward(self, input: ArrayLike) -> Tensor:
        """Apply it to each element."""
        return tanh(input)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    blocking = False

    def forward(self, input: ArrayLike) -> Tensor:
        """Apply it to each element."""
        return sigmoid(input)
