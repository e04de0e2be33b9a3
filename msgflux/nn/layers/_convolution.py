"""The convolution layer."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff import Tensor
from msgflux.basics.internal import count
from msgflux.errors import ArgumentError
from msgflux.nn.functional._convolution import conv1d, one_length, padding_widths
from msgflux.nn.layers._base import Layer, uniform_parameter


class Conv1d(Layer):
    """Learned filters that slide along the last axis.

    Args:
        in_channels: The number of channels in the input.
        out_channels: The number of filters, which is that of the output's channels.
        kernel_size: The number of elements in a window.
        stride: The distance from one window to the next.
        padding: How many zeros go at each end. `"valid"` is none, and `"same"` keeps the length.
        dilation: The distance between the elements of a window.
        groups: How many parts the channels form. An output channel sees only its own part.
        bias: Whether a learned bias is added.
        padding_mode: Only `"zeros"`. For other padding, apply `np.pad` to the input.
        dtype: The dtype of the weight and the bias.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.in_channels = count("in_channels", in_channels)
        self.out_channels = count("out_channels", out_channels)
        self.kernel_size = (one_length("kernel_size", kernel_size),)
        self.stride = (one_length("stride", stride),)
        self.dilation = (one_length("dilation", dilation),)
        widths = padding_widths(padding, *self.kernel_size, *self.stride, *self.dilation)
        self.padding = padding if isinstance(padding, str) else widths[:1]
        self.groups = count("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ArgumentError(
                f"groups={groups} must divide both in_channels={in_channels} and "
                f"out_channels={out_channels}."
            )
        if padding_mode != "zeros":
            raise ArgumentError(
                f"Conv1d pads only with zeros, not with padding_mode={padding_mode!r}. Apply "
                "np.pad to the input, with mode 'reflect', 'edge' or 'wrap', and give padding=0."
            )
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        fan_in = math.prod(shape[1:])
        self.weight = uniform_parameter(shape, fan_in, dtype)
        self.bias = uniform_parameter(shape[:1], fan_in, dtype) if bias else None

    def forward(self, input: ArrayLike) -> Tensor:
        """Take `(batch, in_channels, length)` to `(batch, out_channels, windows)`.

        The batch axis may be left out.
        """
        x = input if isinstance(input, Tensor | np.ndarray) else Tensor(input, self.weight.dtype)
        return conv1d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding!r}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self.bias is not None}"
        )
