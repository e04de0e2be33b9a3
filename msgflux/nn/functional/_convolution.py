"""Convolution along one axis.

It is linear in the input and in the weight, and so are its two transposes. The three operations
are each other's rules. Each lays out the windows of a few places at a time as a matrix, so neither
pass holds them all.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array, Multilinear, Rule, Shape, call_location
from msgflux.basics.internal import choice, count
from msgflux.errors import ArgumentError, ShapeError
from msgflux.nn.functional._operands import as_float

_BLOCK = 2**22  # the elements of the windows that are laid out at once


class _Plan(NamedTuple):
    input: Shape
    weight: Shape
    output: Shape
    stride: int
    padding: tuple[int, int]
    dilation: int
    groups: int

    def blocks(self) -> Iterator[slice]:
        """The places of the output, a few at a time."""
        (batch, channels, _), places = self.input, self.output[2]
        step = max(_BLOCK // max(batch * channels * self.weight[2], 1), 1)
        return (slice(start, min(start + step, places)) for start in range(0, places, step))

    def windows(self, padded: Array) -> Array:
        """A view of shape `(channels, kernel, batch, places)`."""
        span = self.dilation * (self.weight[2] - 1) + 1
        windows = sliding_window_view(padded, span, 2, writeable=True)
        return windows[:, :, :: self.stride, :: self.dilation].transpose(1, 3, 0, 2)

    def padded(self, x: Array) -> Array:
        before, after = self.padding
        padded = np.zeros((*x.shape[:2], before + x.shape[2] + after), x.dtype)
        padded[..., before : before + x.shape[2]] = x
        return padded

    def matrices(self, part: Array) -> Array:
        """A matrix for each group, from an array whose last two axes are the batch and places."""
        rows = math.prod(part.shape[:-2]) // self.groups
        return part.reshape(self.groups, rows, part.shape[-2] * part.shape[-1])

    def filters(self, weight: Array) -> Array:
        return weight.reshape(self.groups, len(weight) // self.groups, -1)


def _output(x: Array, weight: Array, plan: _Plan) -> Array:
    output = np.empty(plan.output, np.result_type(x, weight))
    windows, filters = plan.windows(plan.padded(x)), plan.filters(weight)
    for block in plan.blocks():
        part = output.swapaxes(0, 1)[..., block]
        part[...] = (filters @ plan.matrices(windows[..., block])).reshape(part.shape)
    return output


def _input_gradient(g: Array, weight: Array, plan: _Plan) -> Array:
    (batch, channels, length), (before, after) = plan.input, plan.padding
    padded = np.zeros((batch, channels, before + length + after), np.result_type(g, weight))
    windows, filters = plan.windows(padded), plan.filters(weight)
    for block in plan.blocks():
        part = windows[..., block]
        terms = (filters.mT @ plan.matrices(g.swapaxes(0, 1)[..., block])).reshape(part.shape)
        for offset in range(plan.weight[2]):  # at one offset, no two windows overlap
            part[:, offset] += terms[:, offset]
    return padded[..., before : before + length]


def _weight_gradient(x: Array, g: Array, plan: _Plan) -> Array:
    total = np.zeros(plan.weight, np.result_type(x, g))
    windows, filters = plan.windows(plan.padded(x)), plan.filters(total)
    for block in plan.blocks():
        rows = plan.matrices(g.swapaxes(0, 1)[..., block])
        filters += rows @ plan.matrices(windows[..., block]).mT
    return total


def _operation(name: str, forward: Rule, result: str, *transposes: Rule) -> Multilinear:
    return Multilinear(
        name,
        forward,
        lambda a, b, plan: (getattr(plan, result), np.result_type(a.dtype, b.dtype)),
        lambda index, cotangent, a, b, plan: transposes[index](cotangent, a, b, plan),
    )


_convolve: Multilinear = _operation(
    "conv1d",
    _output,
    "output",
    lambda g, _, weight, plan: _to_input(g, weight, plan=plan),
    lambda g, x, _, plan: _to_weight(x, g, plan=plan),
)
_to_input: Multilinear = _operation(
    "conv1d_input_gradient",
    _input_gradient,
    "input",
    lambda x, _, weight, plan: _convolve(x, weight, plan=plan),
    lambda x, g, _, plan: _to_weight(x, g, plan=plan),
)
_to_weight: Multilinear = _operation(
    "conv1d_weight_gradient",
    _weight_gradient,
    "weight",
    lambda weight, _, g, plan: _to_input(g, weight, plan=plan),
    lambda weight, x, _, plan: _convolve(x, weight, plan=plan),
)


def one_length(name: str, value: int | Sequence[int], least: int = 1) -> int:
    """A number, which PyTorch also takes as a sequence of one."""
    is_wrapped = isinstance(value, tuple | list) and len(value) == 1
    return count(name, value[0] if is_wrapped else value, least)  # type: ignore[index]


def padding_widths(
    padding: int | Sequence[int] | str, kernel: int, stride: int, dilation: int
) -> tuple[int, int]:
    """How many places go before the input, and how many after."""
    if not isinstance(padding, str):
        width = one_length("padding", padding, 0)
        return width, width
    if choice("padding", padding, ("same", "valid")) == "valid":
        return 0, 0
    if stride != 1:
        raise ArgumentError(f"padding='same' needs a stride of 1, not {stride}. Give a number.")
    total = dilation * (kernel - 1)
    return total // 2, total - total // 2


def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters along the last axis. As in PyTorch, they are not flipped.

    Args:
        input: The values, of shape `(batch, in_channels, length)` or `(in_channels, length)`.
        weight: The filters, of shape `(out_channels, in_channels // groups, kernel_size)`.
        bias: A number to add to each output channel.
        stride: The distance from one window to the next.
        padding: How many zeros go at each end. `"valid"` is none, and `"same"` keeps the length.
        dilation: The distance between the elements of a window.
        groups: How many parts the channels form. An output channel sees only its own part.
    """
    x, filters, groups = as_float(input), as_float(weight), count("groups", groups)
    stride, dilation = one_length("stride", stride), one_length("dilation", dilation)
    is_filters = filters.ndim == 3 and filters.size and not len(filters) % groups
    if not (is_filters and x.ndim in (2, 3) and x.shape[-2] == filters.shape[1] * groups):
        raise ShapeError(
            f"conv1d cannot take an input of shape {x.shape} with a weight of shape "
            f"{filters.shape} and groups={groups}{call_location()}: give (batch, in_channels, "
            "length) and (out_channels, in_channels // groups, kernel_size), where groups divides "
            "out_channels."
        )
    channels, _, kernel = filters.shape
    widths, span = padding_widths(padding, kernel, stride, dilation), dilation * (kernel - 1) + 1
    length = x.shape[-1] + sum(widths)
    if length < span:
        raise ShapeError(
            f"conv1d cannot fit a window that spans {span} into a padded length of {length}"
            f"{call_location()}: give a longer input, or more padding."
        )
    batched = x if x.ndim == 3 else x[None]
    shape = (len(batched), channels, (length - span) // stride + 1)
    plan = _Plan(batched.shape, filters.shape, shape, stride, widths, dilation, groups)
    output = _convolve(batched, filters, plan=plan)
    if bias is not None:
        shifts = as_float(bias)
        if shifts.shape != (channels,):
            raise ShapeError(f"bias has shape {shifts.shape}, but there are {channels} filters.")
        output = output + shifts[:, None]
    return output if x.ndim == 3 else output.reshape(shape[1:])
