"""What can be said of a value without keeping it, consuming it or running its code."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import data_of

MOST_SPECS = 64  # specs for one call's inputs, or for its outputs


class Spec(NamedTuple):
    """The outline of one argument or result.

    Attributes:
        name: The parameter's name, or `"output"`. An index is added where there are several.
        type: The name of the value's class.
        shape: The shape of an array or a tensor, `(length,)` for a list or a tuple, or else `None`.
        dtype: The dtype of an array or a tensor, such as `"float32"`, or else `None`.
    """

    name: str
    type: str
    shape: tuple[int, ...] | None = None
    dtype: str | None = None

    def __str__(self) -> str:
        shape = "" if self.shape is None else str(list(self.shape))
        return (self.dtype or self.type) + shape


_new = tuple.__new__


@functools.lru_cache(maxsize=4096)
def _plain_spec(name: str, kind: type) -> Spec | None:
    """The spec that all values of a class share, if they do. Entries then share it too."""
    if kind is list or kind is tuple or issubclass(kind, (Tensor, np.ndarray, np.generic)):
        return None
    return Spec(name, kind.__name__)


@functools.lru_cache(maxsize=4096)
def _array_spec(name: str, kind: type, shape: tuple[int, ...], dtype: object) -> Spec:
    return Spec(name, kind.__name__, shape, str(dtype))


def spec_of(name: str, value: Any) -> Spec:
    kind: Any = type(value)  # not isinstance, which would ask the value for its __class__
    try:
        if kind is Tensor:
            value = data_of(value)
        elif (spec := _plain_spec(name, kind)) is not None:
            return spec
        elif kind is list or kind is tuple:
            return _new(Spec, (name, kind.__name__, (len(value),), None))
        return _array_spec(name, kind, value.shape, value.dtype)
    except Exception:  # a metaclass, or a subclass of ndarray, may do anything
        return Spec(name, kind.__name__)


def input_specs(
    names: Sequence[str], args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[Spec, ...]:
    specs = (spec_of(names[0], args[0]),) if len(args) == 1 else tuple(map(spec_of, names, args))
    if kwargs:
        specs += tuple(map(spec_of, list(kwargs)[: MOST_SPECS - len(specs)], kwargs.values()))
    return specs


def output_specs(output: object) -> tuple[Spec, ...]:
    if type(output) is tuple and len(output) <= MOST_SPECS:
        return tuple(map(spec_of, _OUTPUTS, output))
    return (spec_of("output", output),)


_OUTPUTS = tuple(f"output[{index}]" for index in range(MOST_SPECS))
