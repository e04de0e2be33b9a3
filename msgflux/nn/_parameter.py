"""The one kind of tensor whose values can be replaced."""

from typing import NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import Array, Data, Source, new_leaf, own_array, parameter_in_place
from msgflux.errors import ShapeError


class Parameter(Tensor):
    """A tensor that a module owns and an optimizer updates.

    Args:
        data: The initial values. They are copied, and keep their dtype.
        requires_grad: Whether it gets a gradient. `False` freezes it.
    """

    __slots__ = ("_home",)

    _is_parameter = True
    _home: Source | None

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        super().__init__(without_gradient(data), requires_grad=requires_grad)

    def assign(self, array: ArrayLike) -> None:
        """Replace the values with a copy of `array`, in this parameter's dtype.

        The old array is never written to, so an operation keeps the values that it saw.
        """
        new = own_array(without_gradient(array), self.dtype)
        if new.shape != self.shape:
            raise ShapeError(
                f"A parameter of shape {self.shape} cannot be assigned shape {new.shape}. "
                "To change its shape, make a new Parameter."
            )
        self._data = new

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze this parameter, for the operations that are recorded from now on.

        Optimizers leave a frozen parameter alone. It keeps its `grad`.
        """
        if requires_grad and self._home is None:
            self._home = new_leaf(self._data)
        self._source = self._home if requires_grad else None
        return self

    def _hold(self, data: Data, source: Source | None) -> None:
        super()._hold(data, source)
        self._home = source

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise parameter_in_place()


def adopt(parameter: Parameter, array: Array) -> None:
    """`assign` with no copy, for a new array of the right shape and dtype that no one changes."""
    parameter._data = np.asarray(array)


def without_gradient(data: ArrayLike) -> ArrayLike:
    """A parameter takes only values, so a gradient that is being recorded would end here."""
    return data._values_for("Putting it in a parameter") if isinstance(data, Tensor) else data
