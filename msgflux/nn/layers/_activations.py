"""The activations, as modules."""

from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.nn.functional._activations import relu, sigmoid, silu, tanh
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
