"""What the numeric layers share."""

import math

from numpy.typing import DTypeLike

from msgflux.autodiff.internal import Shape, generator
from msgflux.nn._module import Module
from msgflux.nn._parameter import Parameter


class Layer(Module):
    """It never waits, and its result depends only on its input, its attributes and random draws."""

    blocking = False
    _traceable = True


def uniform_parameter(shape: Shape, fan_in: int, dtype: DTypeLike) -> Parameter:
    """PyTorch's initial values, for a layer in which each output sums `fan_in` inputs."""
    bound = 1 / math.sqrt(fan_in)
    return Parameter(generator().uniform(-bound, bound, shape).astype(dtype))
